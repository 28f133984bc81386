// The job: starting and ending it, its groups, background calls, join, and the lines of a prompt.
#include "comm/job.h"

#include "comm/background.h"
#include "comm/join.h"
#include "comm/lifecycle.h"
#include "comm/prompt_sync.h"
#include "distributed/reducer.h"

ddp_status ddp_job_start(const char *device, double timeout_seconds) {
  GUARD_BEGIN;
  job_start(device, timeout_seconds);
  GUARD_END;
}

ddp_status ddp_job_finish(void) {
  GUARD_BEGIN;
  job_finish(reducer_finish);
  GUARD_END;
}

void ddp_job_abort(int exit_code) { job_abort(exit_code); }
void ddp_job_exit(int exit_code) { job_exit(exit_code); }

int ddp_job_rank(void) { return job_world()->rank; }
int ddp_job_size(void) { return job_world()->size; }
int ddp_job_local_rank(void) { return job_local_rank(); }
bool ddp_job_is_solo(void) { return job_is_solo(); }
void ddp_job_set_solo(bool is_solo) { job_set_solo(is_solo); }

ddp_status ddp_job_device(const char **device) {
  GUARD_BEGIN;
  modes.subject = "dist.device";
  *device = job_device();
  GUARD_END;
}

ddp_status ddp_job_new_group(const int *ranks, int count, int64_t *id) {
  GUARD_BEGIN;
  modes.subject = "dist.new_group";
  *id = job_new_group(ranks, count);
  GUARD_END;
}

void ddp_job_traffic(ddp_traffic *traffic) {
  *traffic = (ddp_traffic){0};
  for (const Group *group = job_next_group(NULL); group; group = job_next_group(group)) {
    traffic->collectives += group->traffic.calls;
    traffic->transfers += group->traffic.transfers;
    traffic->bytes += group->traffic.bytes;
    traffic->messages += group->traffic.messages;
  }
}

int64_t ddp_job_last_ticket(void) { return background_last_ticket(); }
bool ddp_job_is_completed(int64_t ticket) { return background_is_completed(ticket); }

ddp_status ddp_job_wait(int64_t ticket) {
  GUARD_BEGIN;
  background_wait(ticket);
  GUARD_END;
}

ddp_status ddp_job_join(int64_t group, int *last_active) {
  GUARD_BEGIN;
  modes.subject = "join";
  *last_active = join_group(job_group(group));
  GUARD_END;
}

ddp_status ddp_job_give_up_join(int64_t group) {
  GUARD_BEGIN;
  join_group_after_error(job_group(group));
  GUARD_END;
}

void ddp_job_begin_line(void) { prompt_begin_line(); }

ddp_status ddp_job_end_line(void) {
  GUARD_BEGIN;
  prompt_end_line();
  GUARD_END;
}
