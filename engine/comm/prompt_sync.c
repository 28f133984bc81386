#include "comm/prompt_sync.h"

#include <stdlib.h>

#include "comm/collective.h"
#include "comm/job.h"
#include "comm/progress.h"
#include "comm/watchdog/diagnosis.h"

static const double LOCK_SECONDS = 0.25;

static bool has_begun;
static struct { int64_t calls, transfers, bytes; } after_last_line;

static Request empty_call(const Group *group, const char *name) {
  Request call = collective_without_data(group, name);
  call.waits_forever = true;
  call.signature.needs_everyone = true;
  return call;
}

// Makes a call that nothing matches in each group that has none, so the ranks that wait there fail.
static void break_deadlock(uint64_t stall) {
  if (progress_try_lock(LOCK_SECONDS)) {
    Wait wait = progress_current_wait();
    for (Group *group = progress_groups(); group && wait.count > 0 && progress_stall() == stall; group = group->next) {
      if (!group->first_call) {
        free(group->deadlock_breaker.messages);
        group->deadlock_breaker = empty_call(group, "a wait in another group");
        group->deadlock_breaker.site = wait.calls[0]->site;
        group->deadlock_breaker.role = ROLE_CALLING;
        group->first_call = group->last_call = &group->deadlock_breaker;
      }
    }
    progress_unlock();
  }
}

// What the prompt itself sends between two lines is not the user's traffic.
void prompt_begin_line(void) {
  Traffic *traffic = &job_world()->traffic;
  if (has_begun) {
    traffic->calls = after_last_line.calls;
    traffic->transfers = after_last_line.transfers;
    traffic->bytes = after_last_line.bytes;
  }
  has_begun = true;
  diagnosis_set_deadlock_breaker(break_deadlock);
}

static void start_end_of_line_call(Group *group, Request *call) {
  *call = empty_call(group, "end of the line");
  call->signature.ends_line = true;
  collective_start(group, call);
}

void prompt_end_line(void) {
  int count = job_group_count();
  Group **groups = (Group **)pool_allocate((size_t)count, sizeof(Group *));
  Request **calls = (Request **)pool_allocate((size_t)count, sizeof(Request *));
  Request *room = pool_allocate((size_t)count, sizeof(Request));
  for (int i = 0; i < count; i++) {
    groups[i] = job_next_group(i > 0 ? groups[i - 1] : NULL);
    calls[i] = &room[i];
    start_end_of_line_call(groups[i], calls[i]);
  }
  while (count > 0) {
    int first = progress_wait_for_any(groups, calls, count);
    groups[first]->traffic.calls--;
    free(calls[first]->messages);
    if (calls[first]->outcome == OUTCOME_DONE) {
      count--;
      groups[first] = groups[count];
      calls[first] = calls[count];
    } else {
      start_end_of_line_call(groups[first], calls[first]);
    }
  }
  const Traffic *traffic = &job_world()->traffic;
  after_last_line.calls = traffic->calls;
  after_last_line.transfers = traffic->transfers;
  after_last_line.bytes = traffic->bytes;
}
