#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/object.h"

enum { MESSAGE_BYTES = 8192 };

_Thread_local Modes modes = {.grad_enabled = true};

static _Thread_local Guard *innermost;
static _Thread_local ddp_status failure;
static _Thread_local char message[MESSAGE_BYTES];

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
  snprintf(message, sizeof message, "%.200s%s%s", subject ? subject : "", subject ? ": " : "", text);
  failure = status;
  if (!innermost) {
    fprintf(stderr, "ddp-lua: %s\n", message);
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

const char *ddp_last_error(void) { return message; }

bool ddp_grad_enabled(void) { return modes.grad_enabled; }
void ddp_set_grad_enabled(bool enabled) { modes.grad_enabled = enabled; }
