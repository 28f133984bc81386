#include "comm/watchdog/diagnosis.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "comm/job.h"
#include "comm/launcher.h"
#include "comm/progress.h"
#include "comm/watchdog/abort.h"
#include "comm/watchdog/heartbeat.h"
#include "comm/watchdog/query.h"

// In seconds.
static const double FIRST_QUERY = 0.25, QUERY_INTERVAL = 1, TURN = 0.25, LONGEST_TURN = 0.75, EXIT_GRACE = 0.5,
                    REPORTER_GRACE = 3;
// Higher ranks make their first query later, by a step for each bit of their number, so that a lower one's comes first.
// For this long after that one, they leave the queries to it, and for as long again its reports of a delay.
static const double FIRST_QUERY_STEP = 0.1, DEFERENCE = 2.5;
// Starting MPI, or answering on a busy host, can take seconds when all is well. A short timeout does not forbid that.
static const double SHORTEST_TIMEOUT = 10, EARLIEST_WARNING = 5, SLACK_AT_START = 2;

// ---- One report for all ranks ----

static const char *silent_ranks(const RankStatus *statuses, double for_seconds) {
  int ranks = job_launched_size();
  bool *is_silent = pool_allocate((size_t)ranks, sizeof(bool));
  for (int rank = 0; statuses && rank < ranks; rank++) {
    is_silent[rank] = statuses[rank].activity == ACTIVITY_SILENT && query_unanswered_seconds(rank) >= for_seconds;
  }
  return memchr(is_silent, true, (size_t)ranks) ? ranks_text(is_silent, ranks) : NULL;
}

// Gives the lower ranks that are in the same state the time to report first.
static void await_turn(const RankStatus *statuses) {
  int own = launched_rank(), ahead = 0;
  for (int rank = 0; statuses && rank < own; rank++) {
    ahead += statuses[rank].activity == statuses[own].activity;
  }
  query_serve(fmin(ahead * TURN, LONGEST_TURN));
}

static bool is_ending(void) { return query_has_notice(NOTICE_ENDING, 0) || query_has_notice(NOTICE_ABANDONING, 0); }

static const char *with_table(const char *text, const RankStatus *statuses, bool with_history) {
  return pool_format("%s%s", text, statuses ? status_table(statuses, job_launched_size(), with_history) : "");
}

static void warn_once(const RankStatus *statuses, double since, const char *site, const char *reason) {
  await_turn(statuses);
  if (!query_has_notice(NOTICE_WARNED, since) && !is_ending()) {
    query_announce(NOTICE_WARNED);
    print_rank_message(site, with_table(reason, statuses, false));
  }
}

static _Noreturn void abort_once(const RankStatus *statuses, const char *site, const char *report, int exit_code) {
  await_turn(statuses);
  bool abandons = silent_ranks(statuses, 0), reports = !is_ending();
  if (reports) {
    query_announce(abandons ? NOTICE_ABANDONING : NOTICE_ENDING);
    print_rank_message(site, report);
  }
  if (abandons && !launched_ranks_if_on_one_host()) {
    launcher_kill_after_grace();
  }
  query_serve(reports ? 0 : REPORTER_GRACE);
  abort_all_ranks(exit_code);
}

static const char *with_silent_ranks(const char *reason, const RankStatus *statuses) {
  const char *silent = silent_ranks(statuses, 0);
  return silent ? pool_format("%s; no answer from %s", reason, silent) : reason;
}

// Members that have not come to this rank's round, or have fallen silent since they did.
static const char *awaited_ranks(const Group *group, const RankStatus *statuses) {
  int ranks = job_launched_size();
  bool *is_absent = pool_allocate((size_t)ranks, sizeof(bool));
  const GroupProgress *own = group && statuses ? status_progress_in(&statuses[launched_rank()], group->id) : NULL;
  for (int member = 0; own && member < group->size; member++) {
    int rank = group->world_ranks[member];
    is_absent[rank] = statuses[rank].activity == ACTIVITY_SILENT || status_is_behind(&statuses[rank], rank, own);
  }
  const char *text = memchr(is_absent, true, (size_t)ranks) ? ranks_text(is_absent, ranks) : silent_ranks(statuses, 0);
  return text ? text : "data from the other ranks";
}

static const char *with_names(const char *reason, const Group *group, const RankStatus *statuses) {
  const char *mark = group ? strstr(reason, AWAITED) : NULL;
  if (mark) {
    reason =
        pool_format("%.*s%s%s", (int)(mark - reason), reason, awaited_ranks(group, statuses), mark + strlen(AWAITED));
  }
  return with_silent_ranks(reason, statuses);
}

void diagnose_and_warn(const Group *group, const char *site, const char *reason) {
  double since = fmax(0, query_clock() - QUERY_INTERVAL);
  const RankStatus *statuses = query_all_ranks();
  warn_once(statuses, since, site, with_names(reason, group, statuses));
}

void diagnose_and_abort(const Group *group, const char *site, const char *reason) {
  const RankStatus *statuses = query_all_ranks();
  abort_once(statuses, site, with_table(with_names(reason, group, statuses), statuses, true), EXIT_FAILURE);
}

static int count_ranks(const RankStatus *statuses, Activity activity) {
  int count = 0;
  for (int rank = 0; rank < job_launched_size(); rank++) {
    count += statuses[rank].activity == activity;
  }
  return count;
}

// The others get a moment to reach their own exit, or the call in which they would wait. One that waits now may only be
// leaving a call that this rank has finished.
void diagnose_exit(int exit_code) {
  double end = query_clock() + EXIT_GRACE;
  const RankStatus *statuses = query_all_ranks();
  while (statuses && count_ranks(statuses, ACTIVITY_RUNNING) + count_ranks(statuses, ACTIVITY_WAITING) > 0 &&
         query_clock() < end) {
    statuses = query_all_ranks();
  }
  if (!statuses || count_ranks(statuses, ACTIVITY_EXITING) == job_launched_size()) {
    query_announce(NOTICE_ENDING);
    abort_all_ranks(exit_code);
  }
  const CallRecord *call = &statuses[launched_rank()].call;
  const char *text = pool_format("%s ends the job on all ranks:", call->signature.name);
  abort_once(statuses, call->site, with_table(text, statuses, false), exit_code);
}

// ---- Waits ----

typedef struct Stall {
  uint64_t id;
  const char *task;
  double since, next_query; // The second counts from the first.
  double queried_at;
  bool has_warned;
} Stall;

static Stall stall;
static void (*_Atomic deadlock_breaker)(uint64_t stall, const RankStatus *statuses);

void diagnosis_set_deadlock_breaker(void (*breaker)(uint64_t stall, const RankStatus *statuses)) {
  deadlock_breaker = breaker;
}

static const Group *awaited_group(void) {
  const Group *group = NULL;
  if (progress_try_lock(TURN)) {
    group = progress_current_wait().count > 0 ? progress_current_wait().groups[0] : NULL;
    progress_unlock();
  }
  return group;
}

static void check_delay(const RankStatus *statuses, const char *whom, double waited, double warning, double limit) {
  const CallRecord *call = statuses ? &statuses[launched_rank()].call : NULL;
  const char *name = call ? call->signature.name : "a collective", *site = call ? call->site : NULL;
  if (!stall.has_warned && waited >= warning) {
    stall.has_warned = true;
    warn_once(statuses, stall.since, site,
              pool_format("%s: still waiting for %s after %g s; the job ends at %g s", name, whom, warning, limit));
  } else if (waited >= limit) {
    const char *text = pool_format("%s: waited %g s for %s; " RAISE_TIMEOUT, name, limit, whom);
    abort_once(statuses, site, with_table(text, statuses, true), EXIT_FAILURE);
  }
}

static void check_silent_ranks(const RankStatus *statuses, double timeout) {
  double limit = fmax(timeout, SHORTEST_TIMEOUT), warning = fmax(limit * WARNING_SHARE, EARLIEST_WARNING);
  const char *lost = silent_ranks(statuses, limit), *late = silent_ranks(statuses, warning);
  if (late) {
    check_delay(statuses, lost ? lost : late, lost ? limit : warning, warning, limit);
  }
}

static void handle_deadlock(const RankStatus *statuses, const bool *is_deadlocked) {
  if (deadlock_breaker) {
    deadlock_breaker(stall.id, statuses);
    return;
  }
  // The lowest of them has been alerted, and may need a query of its own before it reports.
  bool is_lowest = !memchr(is_deadlocked, true, (size_t)launched_rank());
  for (double end = query_clock() + REPORTER_GRACE; !is_lowest && !is_ending() && query_clock() < end;) {
    query_serve(FIRST_QUERY_STEP);
  }
  bool has_channel = false;
  for (int rank = 0; rank < job_launched_size(); rank++) {
    has_channel |= is_deadlocked[rank] && statuses[rank].call.signature.is_point_to_point;
  }
  const char *table = with_table(
      has_channel ? "ranks wait for each other:" : "ranks wait for each other in different groups:", statuses, false);
  const char *advice = has_channel ? "A send waits for its recv, so where ranks send to each other, give async = true. "
                                     "In backward, a recv sends a gradient, which the backward of what the send "
                                     "returned must take; to send none, detach the tensor that is sent."
                                   : "Call the collectives of all groups in one order on every rank.";
  abort_once(statuses, statuses[launched_rank()].call.site, pool_format("%s\n%s", table, advice), EXIT_FAILURE);
}

// Those that leave their queries to this rank learn that they have something to report. One report ends the job, but
// at a prompt each rank has its own waits to break.
static void alert_others(const RankStatus *statuses, const bool *is_deadlocked) {
  int ranks = job_launched_size(), own = launched_rank();
  for (int rank = 0; rank < ranks; rank++) {
    if (is_deadlocked[rank] || status_has_left_early(statuses, ranks, rank)) {
      if (rank != own) {
        query_alert(rank);
      }
      if (!deadlock_breaker) {
        return;
      }
    }
  }
}

static bool is_time_to_query(double waited, double timeout) {
  if (query_has_notice(NOTICE_ALERT, stall.queried_at)) {
    return true;
  }
  bool defers = query_clock() - query_from_lower_rank_at() < DEFERENCE && query_from_lower_rank_at() > stall.since;
  stall.has_warned |= query_has_notice(NOTICE_WARNED, stall.since) && waited >= timeout * WARNING_SHARE;
  double due = (stall.has_warned ? timeout : timeout * WARNING_SHARE) + (defers ? DEFERENCE : 0);
  return (waited >= stall.next_query && !defers) || (progress_wait_has_deadline() && waited >= due);
}

static void check_collective_wait(double timeout) {
  double waited = query_clock() - stall.since, warning = timeout * WARNING_SHARE;
  bool has_deadline = progress_wait_has_deadline();
  if (!is_time_to_query(waited, timeout)) {
    return;
  }
  stall.next_query = waited + QUERY_INTERVAL;
  stall.queried_at = query_clock();
  const RankStatus *statuses = query_all_ranks();
  const char *whom = awaited_ranks(awaited_group(), statuses);
  if (progress_stall() != stall.id) {
    return;
  }
  if (statuses) {
    const bool *is_deadlocked = status_find_deadlocked(statuses, job_launched_size());
    alert_others(statuses, is_deadlocked);
    if (is_deadlocked[launched_rank()]) {
      handle_deadlock(statuses, is_deadlocked);
    }
  }
  // The round would say so too, but only once the last rank has come.
  if (statuses && waited >= QUERY_INTERVAL && status_has_left_early(statuses, job_launched_size(), launched_rank())) {
    const char *table = with_table("the script has ended while other ranks wait for this one:", statuses, false);
    abort_once(statuses, statuses[launched_rank()].call.site,
               pool_format("%s\nEvery rank must call the same collectives in the same order.", table), EXIT_FAILURE);
  }
  if (has_deadline) {
    check_delay(statuses, whom, waited, warning, timeout);
  } else {
    check_silent_ranks(statuses, timeout);
  }
}

static void check_blocking_task(const char *site, double timeout) {
  double slack = job_launched_size() == 0 ? SLACK_AT_START : 1;
  double limit = fmax(timeout, slack * SHORTEST_TIMEOUT),
         warning = fmax(limit * WARNING_SHARE, slack * EARLIEST_WARNING);
  double waited = query_clock() - stall.since;
  if (waited < (stall.has_warned ? limit : warning)) {
    return;
  }
  bool ends = stall.has_warned;
  stall.has_warned = true;
  if (heartbeat_claim_report(ends ? "ending" : stall.task)) {
    const bool *is_absent = heartbeat_find_absent();
    int ranks = launched_ranks_if_on_one_host();
    bool knows_whom = is_absent && memchr(is_absent, true, (size_t)ranks);
    const char *whom = knows_whom ? ranks_text(is_absent, ranks) : "the other ranks";
    print_rank_message(site, ends ? pool_format("%s: waited %g s for %s; " RAISE_TIMEOUT, stall.task, limit, whom)
                                  : pool_format("%s: still waiting for %s after %g s; the job ends at %g s", stall.task,
                                                whom, warning, limit));
    if (ends) {
      abort_all_ranks(EXIT_FAILURE);
    }
  } else if (waited > limit + 2 * REPORTER_GRACE) {
    abort_all_ranks(EXIT_FAILURE);
  }
}

void diagnose_wait(const char *task, const char *task_site, double timeout_seconds) {
  if (query_has_notice(NOTICE_ABANDONING, 0) && !launched_ranks_if_on_one_host()) {
    launcher_kill_after_grace();
  }
  uint64_t id = progress_stall();
  if (id != stall.id || task != stall.task) {
    double now = query_clock(), first = FIRST_QUERY + FIRST_QUERY_STEP * ceil(log2(launched_rank() + 1));
    stall = (Stall){.id = id, .task = task, .since = now, .next_query = first, .queried_at = now};
  }
  if (task) {
    check_blocking_task(task_site, timeout_seconds);
  } else if (progress_is_waiting()) {
    check_collective_wait(timeout_seconds);
  }
}
