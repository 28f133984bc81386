#include "backend/index_check.h"

#include <inttypes.h>
#include <string.h>

#include "core/error.h"
#include "core/object.h"

void backend_fail_index(const IndexCheck *check, int64_t position, int64_t value) {
  if (check->complaint && !check->argument) {
    fail_with(DDP_ERROR, "%s: %s", check->subject, check->complaint);
  }
  if (check->complaint) {
    fail_with(DDP_ERROR, "%s: %s %" PRId64 " %s", check->subject, check->argument, position + 1, check->complaint);
  }
  if (check->range.limit == 0) {
    fail_with(DDP_ERROR, "%s: %s[%" PRId64 "] is %" PRId64 ", but there are no %s", check->subject, check->argument,
              position + 1, value, check->things);
  }
  const char *advice = "";
  if (value == 0) {
    advice = strcmp(check->things, "classes") == 0 ? "; add 1 to 0-based labels" : "; add 1 to 0-based indices";
  } else if (check->range.has_ignored && value == check->range.ignored + 1) {
    advice = pool_format("; ignore_index is %" PRId64 ", so add 1 only to the labels that count", check->range.ignored);
  }
  const char *scope = modes.placement == ON_SHARES ? " (the position is that in this rank's share of the batch)" : "";
  fail_with(DDP_ERROR, "%s: %s[%" PRId64 "] is %" PRId64 ", but %s count from 1 to %" PRId64 "%s%s", check->subject,
            check->argument, position + 1, value, check->things, check->range.limit, advice, scope);
}
