// Errors unwind, so engine code checks no return values.
//
// fail() jumps to the nearest guard, which drains the pool and restores the modes. So whatever a
// function holds across a call that can fail must belong to the pool, and nothing may fail inside an OpenMP region
// or under a lock. Every public function that can fail is guarded; another thread needs a guard of its own.
#ifndef DDP_CORE_ERROR_H
#define DDP_CORE_ERROR_H

#include <setjmp.h>

#include "ddp.h"

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

// Reached without a call, also in libddp. The loader keeps only a few hundred bytes for such variables of a library
// that is loaded late, as by `require`, so all of the engine's must stay small.
#define THREAD_LOCAL __attribute__((tls_model("initial-exec"))) _Thread_local

// How an operator treats split tensors (dispatch/placement/rules.h).
typedef enum SplitMode {
  ON_WHOLE,        // As the whole that they stand for.
  IGNORING_SPLITS, // As their shares, for the engine's own work, such as backward.
  IN_SPLIT_RULE,   // The same, on behalf of an operator that was given one.
  ON_SHARES,       // The same, while that operator itself runs.
} SplitMode;

// State that a function may change for a while and need not restore on failure.
typedef struct Modes {
  bool grad_enabled;
  bool stops_for_site; // Instead of a collective that has no call site, the call fails with DDP_PAUSED.
  bool takes_deferred; // The running function is that of an operator with OP_TAKES_DEFERRED.
  SplitMode placement;
  const char *subject; // What the user called; it starts each message.
} Modes;

extern THREAD_LOCAL Modes modes;

static inline bool is_in_split_rule(void) { return modes.placement >= IN_SPLIT_RULE; }

// The pool is the list of what must be undone when a call ends or fails.

// Runs `action`, which must not fail, when the pool is drained.
void pool_defer(void (*action)(void *context), void *context);

// For a long loop that should not pile up temporaries: drain to a mark each round.
size_t pool_mark(void);
void pool_drain(size_t mark);

typedef struct Guard {
  jmp_buf jump;
  struct Guard *outer;
  size_t pool_mark;
  Modes modes;
} Guard;

void guard_enter(Guard *guard);
ddp_status guard_leave(Guard *guard);
ddp_status guard_leave_failed(Guard *guard);

// Brackets the body of a function that returns ddp_status. Do not return between the two.
#define GUARD_BEGIN \
  Guard guard; \
  guard_enter(&guard); \
  if (setjmp(guard.jump)) { \
    return guard_leave_failed(&guard); \
  } \
  (void)0
#define GUARD_END return guard_leave(&guard)

_Noreturn void fail(const char *format, ...) PRINTF_LIKE(1);

// As fail, without the subject.
_Noreturn void fail_with(ddp_status status, const char *format, ...) PRINTF_LIKE(2);

#define REQUIRE(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))

// This thread's latest message.
const char *last_error(void);

// The script line that called the engine, such as "train.lua:48", or NULL. The text lasts as long as the process.
const char *current_call_site(void);
void set_call_site(const char *site);

// Returns a lasting copy of `text`, the same one each time.
const char *intern(const char *text);

#endif
