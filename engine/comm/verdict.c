#include "comm/verdict.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "comm/ending.h"
#include "comm/inquiry.h"
#include "comm/job.h"
#include "comm/lines.h"
#include "comm/open_mpi.h"
#include "comm/progress.h"
#include "comm/roll_call.h"
#include "comm/watch.h"

// In seconds.
static const double FIRST_INQUIRY = 0.25, INQUIRY_INTERVAL = 1, TURN = 0.25, LONGEST_TURN = 0.75, EXIT_GRACE = 0.5,
                    SPEAKER_GRACE = 3;
// Starting MPI, or answering on a busy host, can take seconds when all is well. A short timeout does not forbid that.
static const double LEAST_PATIENCE = 10, LEAST_WARNING = 5, SLACK_AT_START = 2;

// ---- Speaking once ----

static const char *silent_ranks(const Status *statuses, double for_seconds) {
  int ranks = job_launched_size();
  bool *is_silent = pool_allocate((size_t)ranks, sizeof(bool));
  for (int rank = 0; statuses && rank < ranks; rank++) {
    is_silent[rank] = statuses[rank].activity == ACTIVITY_SILENT && inquiry_silence(rank) >= for_seconds;
  }
  return memchr(is_silent, true, (size_t)ranks) ? ranks_text(is_silent, ranks) : NULL;
}

// Gives the lower ranks that are in the same state the time to speak first.
static void await_turn(const Status *statuses) {
  int own = launched_rank(), ahead = 0;
  for (int rank = 0; statuses && rank < own; rank++) {
    ahead += statuses[rank].activity == statuses[own].activity;
  }
  inquiry_serve(fmin(ahead * TURN, LONGEST_TURN));
}

static bool is_ending(void) { return inquiry_has_heard(NOTICE_ENDING, 0) || inquiry_has_heard(NOTICE_ABANDONING, 0); }

static const char *with_table(const char *text, const Status *statuses, bool with_history) {
  return pool_format("%s%s", text, statuses ? status_table(statuses, job_launched_size(), with_history) : "");
}

static void warn_once(const Status *statuses, double since, const char *site, const char *reason) {
  await_turn(statuses);
  if (!inquiry_has_heard(NOTICE_WARNED, since) && !is_ending()) {
    inquiry_announce(NOTICE_WARNED);
    ending_say(site, with_table(reason, statuses, false));
  }
}

static _Noreturn void end_once(const Status *statuses, const char *site, const char *report, int exit_code) {
  await_turn(statuses);
  bool abandons = silent_ranks(statuses, 0), speaks = !is_ending();
  if (speaks) {
    inquiry_announce(abandons ? NOTICE_ABANDONING : NOTICE_ENDING);
    ending_say(site, report);
  }
  if (abandons && !launched_ranks_if_on_one_host()) {
    open_mpi_limit_launcher();
  }
  inquiry_serve(speaks ? 0 : SPEAKER_GRACE);
  end_job(exit_code);
}

static const char *naming_the_silent(const char *reason, const Status *statuses) {
  const char *silent = silent_ranks(statuses, 0);
  return silent ? pool_format("%s; no answer from %s", reason, silent) : reason;
}

void verdict_warn(const char *site, const char *reason) {
  double since = fmax(0, inquiry_clock() - INQUIRY_INTERVAL);
  const Status *statuses = inquiry_ask_all();
  warn_once(statuses, since, site, naming_the_silent(reason, statuses));
}

void verdict_give_up(const char *site, const char *reason) {
  const Status *statuses = inquiry_ask_all();
  end_once(statuses, site, with_table(naming_the_silent(reason, statuses), statuses, true), EXIT_FAILURE);
}

static int count_ranks(const Status *statuses, Activity activity) {
  int count = 0;
  for (int rank = 0; rank < job_launched_size(); rank++) {
    count += statuses[rank].activity == activity;
  }
  return count;
}

// The others get a moment to reach their own exit, or the call in which they would wait. One that waits now may only be
// leaving a call that this rank has finished.
void verdict_exit(int exit_code) {
  double end = inquiry_clock() + EXIT_GRACE;
  const Status *statuses = inquiry_ask_all();
  while (statuses && count_ranks(statuses, ACTIVITY_RUNNING) + count_ranks(statuses, ACTIVITY_WAITING) > 0 &&
         inquiry_clock() < end) {
    statuses = inquiry_ask_all();
  }
  if (!statuses || count_ranks(statuses, ACTIVITY_EXITING) == job_launched_size()) {
    inquiry_announce(NOTICE_ENDING);
    end_job(exit_code);
  }
  const CallRecord *call = &statuses[launched_rank()].call;
  const char *text = pool_format("%s ends the job on all ranks:", call->signature.name);
  end_once(statuses, call->site, with_table(text, statuses, false), exit_code);
}

// ---- Waits ----

typedef struct Stall {
  uint64_t id;
  const char *task;
  double since, next_inquiry;
  bool has_warned;
} Stall;

static Stall stall;

// Those whose message of the round is missing, and members that have fallen silent since they sent theirs.
static const char *awaited_ranks(const Status *statuses) {
  int ranks = job_launched_size();
  bool *is_absent = pool_allocate((size_t)ranks, sizeof(bool));
  if (statuses && progress_try_lock(TURN)) {
    if (progress_current_wait().count > 0) {
      const Group *group = progress_current_wait().groups[0];
      group_find_absent(group, is_absent);
      for (int member = 0; member < group->size; member++) {
        is_absent[group->world_ranks[member]] |= statuses[group->world_ranks[member]].activity == ACTIVITY_SILENT;
      }
    }
    progress_unlock();
  }
  const char *text = memchr(is_absent, true, (size_t)ranks) ? ranks_text(is_absent, ranks) : silent_ranks(statuses, 0);
  return text ? text : "data from the other ranks";
}

static void judge_delay(const Status *statuses, const char *whom, double waited, double warning, double limit) {
  const CallRecord *call = statuses ? &statuses[launched_rank()].call : NULL;
  const char *name = call ? call->signature.name : "a collective", *site = call ? call->site : NULL;
  if (!stall.has_warned && waited >= warning) {
    stall.has_warned = true;
    warn_once(statuses, stall.since, site,
              pool_format("%s: still waiting for %s after %g s; the job ends at %g s", name, whom, warning, limit));
  } else if (waited >= limit) {
    const char *text = pool_format("%s: waited %g s for %s; " RAISE_TIMEOUT, name, limit, whom);
    end_once(statuses, site, with_table(text, statuses, true), EXIT_FAILURE);
  }
}

static void judge_silence(const Status *statuses, double timeout) {
  double limit = fmax(timeout, LEAST_PATIENCE), warning = fmax(limit * WARNING_SHARE, LEAST_WARNING);
  const char *lost = silent_ranks(statuses, limit), *late = silent_ranks(statuses, warning);
  if (late) {
    judge_delay(statuses, lost ? lost : late, lost ? limit : warning, warning, limit);
  }
}

static void judge_wait(double timeout) {
  double waited = inquiry_clock() - stall.since, warning = timeout * WARNING_SHARE;
  bool has_deadline = progress_wait_has_deadline();
  if (waited < stall.next_inquiry && !(has_deadline && waited >= (stall.has_warned ? timeout : warning))) {
    return;
  }
  stall.next_inquiry = waited + INQUIRY_INTERVAL;
  const Status *statuses = inquiry_ask_all();
  const char *whom = awaited_ranks(statuses);
  if (progress_stall() != stall.id) {
    return;
  }
  if (statuses && status_is_deadlocked(statuses, job_launched_size(), launched_rank()) &&
      !lines_break_cycle(stall.id)) {
    const char *table = with_table("ranks wait for each other in different groups:", statuses, false);
    end_once(statuses, statuses[launched_rank()].call.site,
             pool_format("%s\nCall the collectives of all groups in one order on every rank.", table), EXIT_FAILURE);
  }
  // The round would say so too, but only once the last rank has come.
  if (statuses && waited >= INQUIRY_INTERVAL && status_has_left_early(statuses, job_launched_size(), launched_rank())) {
    const char *table = with_table("the script has ended while other ranks wait for this one:", statuses, false);
    end_once(statuses, statuses[launched_rank()].call.site,
             pool_format("%s\nEvery rank must call the same collectives in the same order.", table), EXIT_FAILURE);
  }
  if (has_deadline) {
    judge_delay(statuses, whom, waited, warning, timeout);
  } else {
    judge_silence(statuses, timeout);
  }
}

static void judge_task(const char *site, double timeout) {
  double slack = job_launched_size() == 0 ? SLACK_AT_START : 1;
  double limit = fmax(timeout, slack * LEAST_PATIENCE), warning = fmax(limit * WARNING_SHARE, slack * LEAST_WARNING);
  double waited = inquiry_clock() - stall.since;
  if (waited < (stall.has_warned ? limit : warning)) {
    return;
  }
  bool ends = stall.has_warned;
  stall.has_warned = true;
  if (roll_call_claim(ends ? "ending" : stall.task)) {
    const bool *is_absent = roll_call_find_absent();
    int ranks = launched_ranks_if_on_one_host();
    bool knows_whom = is_absent && memchr(is_absent, true, (size_t)ranks);
    const char *whom = knows_whom ? ranks_text(is_absent, ranks) : "the other ranks";
    ending_say(site, ends ? pool_format("%s: waited %g s for %s; " RAISE_TIMEOUT, stall.task, limit, whom)
                          : pool_format("%s: still waiting for %s after %g s; the job ends at %g s", stall.task, whom,
                                        warning, limit));
    if (ends) {
      end_job(EXIT_FAILURE);
    }
  } else if (waited > limit + 2 * SPEAKER_GRACE) {
    end_job(EXIT_FAILURE);
  }
}

void verdict_on_waits(const char *task, const char *task_site, double timeout_seconds) {
  if (inquiry_has_heard(NOTICE_ABANDONING, 0) && !launched_ranks_if_on_one_host()) {
    open_mpi_limit_launcher();
  }
  uint64_t id = progress_stall();
  if (id != stall.id || task != stall.task) {
    stall = (Stall){.id = id, .task = task, .since = inquiry_clock(), .next_inquiry = FIRST_INQUIRY};
  }
  if (task) {
    judge_task(task_site, timeout_seconds);
  } else if (progress_is_waiting()) {
    judge_wait(timeout_seconds);
  }
}
