#include "comm/lines.h"

#include <stdlib.h>

#include "comm/collective.h"
#include "comm/job.h"
#include "comm/progress.h"

static const double LOCK_SECONDS = 0.25;

static atomic_bool has_prompt;
static struct { int64_t calls, transfers, bytes; } after_last_line;

static Request empty_call(const Group *group, const char *name) {
  Request call = collective_on_host(group, name, NULL, 0, DTYPE_UINT8, COMBINE_BITS);
  call.waits_forever = true;
  call.signature.needs_everyone = true;
  return call;
}

// What the prompt itself sends between two lines is not the user's traffic.
void ddp_job_begin_line(void) {
  Traffic *traffic = &job_world()->traffic;
  if (atomic_exchange(&has_prompt, true)) {
    traffic->calls = after_last_line.calls;
    traffic->transfers = after_last_line.transfers;
    traffic->bytes = after_last_line.bytes;
  }
}

static void say_line_has_ended(Group *group, Request *call) {
  *call = empty_call(group, "end of the line");
  call->signature.ends_line = true;
  collective_start(group, call);
}

ddp_status ddp_job_end_line(void) {
  GUARD_BEGIN;
  int count = 0;
  for (const Group *group = job_next_group(NULL); group; group = job_next_group(group)) {
    count++;
  }
  Group **groups = (Group **)pool_allocate((size_t)count, sizeof(Group *));
  Request **calls = (Request **)pool_allocate((size_t)count, sizeof(Request *));
  Request *room = pool_allocate((size_t)count, sizeof(Request));
  for (int i = 0; i < count; i++) {
    groups[i] = job_next_group(i > 0 ? groups[i - 1] : NULL);
    calls[i] = &room[i];
    say_line_has_ended(groups[i], calls[i]);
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
      say_line_has_ended(groups[first], calls[first]);
    }
  }
  const Traffic *traffic = &job_world()->traffic;
  after_last_line.calls = traffic->calls;
  after_last_line.transfers = traffic->transfers;
  after_last_line.bytes = traffic->bytes;
  GUARD_END;
}

bool lines_break_cycle(uint64_t stall) {
  if (has_prompt && progress_try_lock(LOCK_SECONDS)) {
    Wait wait = progress_current_wait();
    for (Group *group = progress_groups(); group && wait.count > 0 && progress_stall() == stall; group = group->next) {
      if (!group->first_call) {
        free(group->refusal.messages);
        group->refusal = empty_call(group, "a wait in another group");
        group->refusal.site = wait.calls[0]->site;
        group->refusal.role = ROLE_CALLING;
        group->first_call = group->last_call = &group->refusal;
      }
    }
    progress_unlock();
  }
  return has_prompt;
}
