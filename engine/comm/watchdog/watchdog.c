#include "comm/watchdog/watchdog.h"

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

#include "comm/launcher.h"
#include "comm/progress.h"
#include "comm/threads.h"
#include "comm/watchdog/abort.h"
#include "comm/watchdog/diagnosis.h"
#include "comm/watchdog/heartbeat.h"
#include "comm/watchdog/query.h"

static const double CHECK_EVERY_SECONDS = 0.05, REPORT_SECONDS = 8;

// What another thread has to report. The watchdog adds what each rank is doing.
typedef struct Report {
  atomic_bool is_taken, is_ready;
  const Group *group; // Or NULL.
  const char *site;
  char reason[1024];
} Report;

static struct {
  pthread_t thread;
  sem_t wakeup;
  double timeout;
  atomic_bool is_running, must_stop;
  atomic_int exit_code, crash_code;
  const char *_Atomic task, *_Atomic task_site;
  Report warning, failure;
} watchdog;

static ddp_status check_once(void) {
  GUARD_BEGIN;
  if (watchdog.crash_code) {
    abort_all_ranks(watchdog.crash_code);
  }
  if (launcher_is_gone()) {
    launcher_exit_as_orphan();
  }
  launcher_pass_on_termination();
  heartbeat_answer();
  query_serve(0);
  if (watchdog.exit_code) {
    diagnose_exit(watchdog.exit_code);
  }
  if (watchdog.warning.is_ready) {
    diagnose_and_warn(watchdog.warning.group, watchdog.warning.site, watchdog.warning.reason);
    watchdog.warning.is_ready = false;
    watchdog.warning.is_taken = false;
  }
  if (watchdog.failure.is_ready) {
    diagnose_and_abort(watchdog.failure.group, watchdog.failure.site, watchdog.failure.reason);
  }
  diagnose_wait(watchdog.task, watchdog.task_site, watchdog.timeout);
  GUARD_END;
}

static void *run_thread(void *unused) {
  while (!watchdog.must_stop) {
    check_once();
    struct timespec next = time_from_now(CLOCK_MONOTONIC, CHECK_EVERY_SECONDS);
    sem_clockwait(&watchdog.wakeup, CLOCK_MONOTONIC, &next);
  }
  return unused;
}

void watchdog_start(double timeout_seconds) {
  watchdog.timeout = timeout_seconds;
  sem_init(&watchdog.wakeup, 0, 0);
  watchdog.is_running = thread_start(&watchdog.thread, run_thread);
  REQUIRE(watchdog.is_running, "the system refuses a thread to watch the other ranks; raise the limit on processes");
}

void watchdog_stop(void) {
  if (!watchdog.is_running) {
    return;
  }
  watchdog.must_stop = true;
  sem_post(&watchdog.wakeup);
  pthread_join(watchdog.thread, NULL);
  watchdog.is_running = false;
}

void watchdog_set_task(const char *task) {
  watchdog.task_site = current_call_site();
  watchdog.task = task;
}

static void submit_report(Report *report, const Group *group, const char *site, const char *reason) {
  if (!atomic_exchange(&report->is_taken, true)) {
    report->group = group;
    report->site = site;
    (void)snprintf(report->reason, sizeof report->reason, "%s", reason);
    report->is_ready = true;
    sem_post(&watchdog.wakeup);
  }
}

// Returns only if the watchdog thread fails to end the job.
static void await_abort(void) {
  struct timespec end = time_from_now(CLOCK_MONOTONIC, REPORT_SECONDS);
  while (watchdog.is_running && clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) != 0) {
  }
}

void watchdog_warn(const char *site, const char *reason) { watchdog_warn_waiting(NULL, site, reason); }
void watchdog_abort(const char *site, const char *reason) { watchdog_abort_waiting(NULL, site, reason); }

void watchdog_warn_waiting(const Group *group, const char *site, const char *reason) {
  submit_report(&watchdog.warning, group, site, reason);
}

void watchdog_abort_waiting(const Group *group, const char *site, const char *reason) {
  submit_report(&watchdog.failure, group, site, reason);
  await_abort();
  print_rank_message(site, reason);
  abort_all_ranks(EXIT_FAILURE);
}

void watchdog_exit(int exit_code) {
  if (progress_try_lock(1)) {
    status_record_exit(exit_code, current_call_site());
    progress_unlock();
    watchdog.exit_code = exit_code;
    sem_post(&watchdog.wakeup);
    await_abort();
  }
  abort_all_ranks(exit_code);
}

void watchdog_abort_after_crash(int exit_code) {
  watchdog.crash_code = exit_code;
  if (watchdog.is_running) {
    sem_post(&watchdog.wakeup);
  }
}
