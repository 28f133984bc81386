#include "comm/watchdog/polling.h"

#include <math.h>

#include "comm/progress.h"
#include "comm/watchdog/diagnosis.h"
#include "comm/watchdog/watchdog.h"
#include "core/clock.h"

// In a longer gap between two questions, the script had other work or was suspended.
static const double LONGEST_GAP_SECONDS = 1;

static ddp_status report(const Group *group, const Request *call, bool is_final) {
  GUARD_BEGIN;
  const char *name = call->signature.name;
  double timeout = progress_timeout_seconds();
  if (is_final) {
    watchdog_abort_waiting(group, call->site,
                           pool_format("%s: is_completed waited %g s for " AWAITED "; " RAISE_TIMEOUT, name, timeout));
  }
  watchdog_warn_waiting(group, call->site,
                        pool_format("%s: is_completed is still waiting for " AWAITED
                                    " after %g s; the job ends at %g s",
                                    name, timeout * WARNING_SHARE, timeout));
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
