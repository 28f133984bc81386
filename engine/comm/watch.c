#include "comm/watch.h"

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

#include "comm/ending.h"
#include "comm/inquiry.h"
#include "comm/open_mpi.h"
#include "comm/progress.h"
#include "comm/roll_call.h"
#include "comm/threads.h"
#include "comm/verdict.h"

static const double LOOK_EVERY_SECONDS = 0.05, REPORT_SECONDS = 8;

// Another thread's report, for this one to complete.
typedef struct Complaint {
  atomic_bool is_taken, is_ready;
  const char *site;
  char reason[1024];
} Complaint;

static struct {
  pthread_t thread;
  sem_t alarm;
  double timeout;
  atomic_bool is_running, must_stop;
  atomic_int exit_code, crash_code;
  const char *_Atomic task, *_Atomic task_site;
  Complaint warning, failure;
} watch;

static ddp_status look(void) {
  GUARD_BEGIN;
  if (watch.crash_code) {
    end_job(watch.crash_code);
  }
  if (open_mpi_launcher_is_gone()) {
    open_mpi_exit_as_orphan();
  }
  roll_call_answer();
  inquiry_serve(0);
  if (watch.exit_code) {
    verdict_exit(watch.exit_code);
  }
  if (watch.warning.is_ready) {
    verdict_warn(watch.warning.site, watch.warning.reason);
    watch.warning.is_ready = false;
    watch.warning.is_taken = false;
  }
  if (watch.failure.is_ready) {
    verdict_give_up(watch.failure.site, watch.failure.reason);
  }
  verdict_on_waits(watch.task, watch.task_site, watch.timeout);
  GUARD_END;
}

static void *keep_watch(void *unused) {
  while (!watch.must_stop) {
    look();
    struct timespec next = time_from_now(CLOCK_MONOTONIC, LOOK_EVERY_SECONDS);
    sem_clockwait(&watch.alarm, CLOCK_MONOTONIC, &next);
  }
  return unused;
}

void watch_start(double timeout_seconds) {
  watch.timeout = timeout_seconds;
  sem_init(&watch.alarm, 0, 0);
  watch.is_running = thread_start(&watch.thread, keep_watch);
  REQUIRE(watch.is_running, "the system refuses a thread to watch the other ranks; raise the limit on processes");
}

void watch_stop(void) {
  watch.must_stop = true;
  sem_post(&watch.alarm);
  pthread_join(watch.thread, NULL);
  watch.is_running = false;
}

void watch_blocking(const char *task) {
  watch.task_site = current_site();
  watch.task = task;
}

static void complain(Complaint *complaint, const char *site, const char *reason) {
  if (!atomic_exchange(&complaint->is_taken, true)) {
    complaint->site = site;
    (void)snprintf(complaint->reason, sizeof complaint->reason, "%s", reason);
    complaint->is_ready = true;
    sem_post(&watch.alarm);
  }
}

// Returns only if the watch thread fails to end the job.
static void await_the_end(void) {
  struct timespec end = time_from_now(CLOCK_MONOTONIC, REPORT_SECONDS);
  while (watch.is_running && clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) != 0) {
  }
}

void watch_warn(const char *site, const char *reason) { complain(&watch.warning, site, reason); }

void watch_give_up(const char *site, const char *reason) {
  complain(&watch.failure, site, reason);
  await_the_end();
  ending_say(site, reason);
  end_job(EXIT_FAILURE);
}

void watch_exit(int exit_code) {
  if (progress_try_lock(1)) {
    status_record_exit(exit_code, current_site());
    progress_unlock();
    watch.exit_code = exit_code;
    sem_post(&watch.alarm);
    await_the_end();
  }
  end_job(exit_code);
}

void watch_end_after_crash(int exit_code) {
  watch.crash_code = exit_code;
  if (watch.is_running) {
    sem_post(&watch.alarm);
  }
}
