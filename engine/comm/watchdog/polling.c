#include "comm/watchdog/polling.h"

#include <math.h>
#include <string.h>

#include "comm/job.h"
#include "comm/progress.h"
#include "comm/watchdog/diagnosis.h"
#include "comm/watchdog/watchdog.h"
#include "core/clock.h"

// In a longer gap between two questions, the script had other work or was suspended.
static const double LONGEST_GAP_SECONDS = 1, LOCK_SECONDS = 1;

static const char *absent_ranks(const Group *group) {
  int ranks = job_launched_size();
  bool *is_absent = pool_allocate((size_t)ranks, sizeof(bool));
  if (progress_try_lock(LOCK_SECONDS)) {
    group_find_absent(group, is_absent);
    progress_unlock();
  }
  return memchr(is_absent, true, (size_t)ranks) ? ranks_text(is_absent, ranks) : "data from the other ranks";
}

static ddp_status report(const Group *group, const Request *call, bool is_final) {
  GUARD_BEGIN;
  const char *name = call->signature.name, *whom = absent_ranks(group);
  double timeout = progress_timeout_seconds();
  if (is_final) {
    watchdog_abort(call->site, pool_format("%s: is_completed waited %g s for %s; " RAISE_TIMEOUT, name, timeout, whom));
  }
  watchdog_warn(call->site, pool_format("%s: is_completed is still waiting for %s after %g s; the job ends at %g s",
                                        name, whom, timeout * WARNING_SHARE, timeout));
  GUARD_END;
}

void polling_note(const Group *group, const Request *call) {
  static struct {
    uint64_t stall;
    double asked_at, waited;
  } polls;
  double now = clock_seconds(), before = polls.waited, timeout = progress_timeout_seconds();
  uint64_t stall = progress_stall();
  polls.waited = stall == polls.stall ? before + fmin(now - polls.asked_at, LONGEST_GAP_SECONDS) : 0;
  polls.stall = stall;
  polls.asked_at = now;
  if (before < timeout * WARNING_SHARE ? polls.waited >= timeout * WARNING_SHARE : polls.waited >= timeout) {
    report(group, call, before >= timeout * WARNING_SHARE);
  }
}
