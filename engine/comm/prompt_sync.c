#include "comm/prompt_sync.h"

#include <stdlib.h>

#include "comm/channel.h"
#include "comm/collective.h"
#include "comm/job.h"
#include "comm/progress.h"
#include "comm/watchdog/diagnosis.h"

static const double LOCK_SECONDS = 0.25;

static bool has_begun;
static struct { int64_t calls, transfers, bytes, messages; } after_last_line;

static Request empty_call(const Group *group, const char *name) {
  Request call = collective_without_data(group, name);
  call.waits_forever = true;
  call.signature.needs_everyone = true;
  return call;
}

// Makes a call that nothing matches, so the ranks that wait in the group fail.
static void make_wrong_call(Group *group, const char *name, const char *site) {
  if (!group->first_call) {
    free(group->deadlock_breaker.messages);
    group->deadlock_breaker = empty_call(group, name);
    group->deadlock_breaker.site = site;
    group->deadlock_breaker.role = ROLE_CALLING;
    group->first_call = group->last_call = &group->deadlock_breaker;
  }
}

// Returns whether any rank waits for this one in a channel. No end of a line brings those back in step, so only they
// get a call.
static bool fail_sends_and_receives(const RankStatus *statuses, const Request *awaited) {
  int own = job_next_group(NULL)->rank;
  bool has_found = false;
  for (const RankStatus *status = statuses; status < statuses + job_launched_size(); status++) {
    for (const GroupProgress *theirs = status->groups; theirs < status->groups + status->group_count; theirs++) {
      Group *channel = theirs->is_awaited && theirs->peer == own ? channel_with_id(theirs->group) : NULL;
      if (channel && channel->round_count < theirs->rounds) {
        make_wrong_call(channel, awaited->signature.name, awaited->site);
        has_found = true;
      }
    }
  }
  return has_found;
}

static void break_deadlock(uint64_t stall, const RankStatus *statuses) {
  if (!progress_try_lock(LOCK_SECONDS)) {
    return;
  }
  Wait wait = progress_current_wait();
  if (wait.count > 0 && progress_stall() == stall && !fail_sends_and_receives(statuses, wait.calls[0]) &&
      !wait.groups[0]->parent) {
    for (Group *group = job_next_group(NULL); group; group = job_next_group(group)) {
      make_wrong_call(group, "a wait in another group", wait.calls[0]->site);
    }
  }
  progress_unlock();
}

// What the prompt itself sends between two lines is not the user's traffic.
void prompt_begin_line(void) {
  Traffic *traffic = &job_world()->traffic;
  if (has_begun) {
    traffic->calls = after_last_line.calls;
    traffic->transfers = after_last_line.transfers;
    traffic->bytes = after_last_line.bytes;
    traffic->messages = after_last_line.messages;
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
  after_last_line.messages = traffic->messages;
}
