#include "core/error.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MESSAGE_BYTES = 8192 };

THREAD_LOCAL Modes modes = {.grad_enabled = true};

static THREAD_LOCAL Guard *innermost;
static THREAD_LOCAL ddp_status failure;
static THREAD_LOCAL char *message; // Too large to be thread-local itself, so made at the thread's first failure.
static pthread_key_t message_owner;

static void make_message_owner(void) { pthread_key_create(&message_owner, free); }

static void set_message(const char *subject, const char *text) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (!message) {
    pthread_once(&once, make_message_owner);
    message = malloc(MESSAGE_BYTES);
    pthread_setspecific(message_owner, message);
  }
  if (message) {
    snprintf(message, MESSAGE_BYTES, "%.200s%s%s", subject ? subject : "", subject ? ": " : "", text);
  }
}

typedef struct Cleanup {
  void (*action)(void *context);
  void *context;
} Cleanup;

static THREAD_LOCAL struct {
  Cleanup *entries;
  size_t count, capacity;
} pool;

void pool_defer(void (*action)(void *context), void *context) {
  if (pool.count == pool.capacity) {
    size_t capacity = pool.capacity ? 2 * pool.capacity : 256;
    Cleanup *entries = reallocarray(pool.entries, capacity, sizeof *entries);
    if (!entries) {
      action(context);
      fail_with(DDP_OUT_OF_MEMORY, "out of memory on cpu: cannot keep %zu temporaries", capacity);
    }
    pool.entries = entries;
    pool.capacity = capacity;
  }
  pool.entries[pool.count++] = (Cleanup){action, context};
}

size_t pool_mark(void) { return pool.count; }

void pool_drain(size_t mark) {
  while (pool.count > mark) {
    Cleanup entry = pool.entries[--pool.count];
    entry.action(entry.context);
  }
}

void guard_enter(Guard *guard) {
  guard->outer = innermost;
  guard->pool_mark = pool_mark();
  guard->modes = modes;
  innermost = guard;
}

ddp_status guard_leave(Guard *guard) {
  innermost = guard->outer;
  modes = guard->modes;
  pool_drain(guard->pool_mark);
  return DDP_OK;
}

ddp_status guard_leave_failed(Guard *guard) {
  guard_leave(guard);
  return failure;
}

// `text` is a copy, since a message may quote the previous one.
_Noreturn static void unwind(ddp_status status, const char *subject, const char *text) {
  set_message(subject, text);
  failure = status;
  if (!innermost) {
    fprintf(stderr, "ddp-lua: %s\n", last_error());
    abort();
  }
  // Deferred actions may point into the frames that the jump abandons.
  pool_drain(innermost->pool_mark);
  longjmp(innermost->jump, 1);
}

void fail(const char *format, ...) {
  char text[MESSAGE_BYTES - 256];
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof text, format, values);
  va_end(values);
  if (modes.placement == ON_SHARES) {
    size_t length = strlen(text);
    snprintf(text + length, sizeof text - length, " (sizes and positions are those of this rank's share of the batch)");
  }
  unwind(DDP_ERROR, modes.subject, text);
}

void fail_with(ddp_status status, const char *format, ...) {
  char text[MESSAGE_BYTES - 256];
  va_list values;
  va_start(values, format);
  vsnprintf(text, sizeof text, format, values);
  va_end(values);
  unwind(status, NULL, text);
}

const char *last_error(void) {
  if (message) {
    return message;
  }
  return failure == DDP_OK ? "" : "out of memory on cpu, even for the message of an error";
}
