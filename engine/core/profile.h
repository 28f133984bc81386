// The profiler's recorder: where this rank's time goes, as rows of sums and as a list of events.
//
// The main thread's spans nest, and a row gets a span's own time, without that of the spans inside it. So those rows
// add up to no more than the time that passed. Transfers overlap them, on a track for each group, from any thread.
//
// Memory is bounded: events beyond a limit are only counted, and once there are many rows, new ones lose their
// details and so share a row. Neither changes a sum. Look at profile_is_on() before calling anything else here.
#ifndef DDP_CORE_PROFILE_H
#define DDP_CORE_PROFILE_H

#include <stdatomic.h>

#include "ddp.h"

typedef ddp_profile_label ProfileLabel;

enum { PROFILE_MAIN_TRACK = -1 };

extern atomic_bool profile_switch;

static inline bool profile_is_on(void) {
  return __builtin_expect(atomic_load_explicit(&profile_switch, memory_order_acquire), false);
}

// `synchronize` waits for the GPUs, tells whether any is in use, and may fail.
void profile_start(int64_t most_events, bool (*synchronize)(void));
double profile_started_at(void);

// Rows and events can be read from the stop until they are cleared.
void profile_stop(ddp_profile_record *result);
const ddp_profile_row *profile_row_at(int64_t index);
void profile_clear(void);

// A span that the script has named.
void profile_open_range(const char *name, const char *site);
void profile_close_range(void);

// Opens a span of the main thread, which ends when the pool is drained. Texts are copied, and NULL is an empty one.
// A minor span is left out of the events if it is very short.
void profile_enter(ProfileLabel label, bool is_minor);

// Waits for the devices, so that the innermost span gets the time of the kernels that it launched.
void profile_await_devices(void);

// Adds a span that is over and had none inside it. Any track but the main one may be used from any thread.
void profile_add(ProfileLabel label, int track, double start, double end, int64_t bytes);

// The layer that Lua has named for the operators that follow.
const char *profile_layer(void);
void profile_set_layer(const char *name);

// Stands for the operator that is running, or is 0. It may be kept for ever, and read while the profiler is off.
extern int64_t profile_origin;

// Leaves `label` as it is unless the origin is of this profile.
void profile_recall(int64_t origin, ProfileLabel *label);

#endif
