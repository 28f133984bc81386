// Collectives on plain data on the host.
#include <string.h>

#include "comm/background.h"
#include "comm/collective.h"
#include "comm/job.h"

_Static_assert((int)DDP_FIRST_ACTIVE == (int)ROOT_FIRST_ACTIVE, "roots pass through unchanged");

ddp_status ddp_job_combine_number(int64_t group, const char *name, ddp_combination how, double *number) {
  GUARD_BEGIN;
  Request call = collective_on_host(job_group(group), name, number, 1, DTYPE_FLOAT64, (ReduceOp)how);
  collective_run(job_group(group), &call);
  GUARD_END;
}

ddp_status ddp_job_broadcast_bytes(int64_t group, const char *name, void *data, int64_t bytes, int root) {
  GUARD_BEGIN;
  Request call = collective_on_host(job_group(group), name, data, bytes, DTYPE_UINT8, REDUCE_OP_BROADCAST);
  collective_set_root(job_group(group), &call, root);
  collective_run(job_group(group), &call);
  GUARD_END;
}

ddp_status ddp_job_gather_shares(int64_t group, const char *name, int64_t share, int64_t *shares) {
  GUARD_BEGIN;
  Request call = collective_without_data(job_group(group), name);
  call.share = share;
  call.shares = shares;
  collective_run(job_group(group), &call);
  GUARD_END;
}

ddp_status ddp_job_gather_bytes(int64_t group, const char *name, const void *own, int64_t bytes, void *all,
                                int64_t total) {
  GUARD_BEGIN;
  Request call = collective_on_host(job_group(group), name, all, total, DTYPE_UINT8, REDUCE_OP_GATHER);
  collective_set_part(job_group(group), &call, own, bytes);
  if (job_group(group)->size == 1) {
    memcpy(all, own, (size_t)bytes);
  }
  collective_run(job_group(group), &call);
  GUARD_END;
}

ddp_status ddp_job_meet_without_deadline(int64_t group, const char *name) {
  GUARD_BEGIN;
  Request call = collective_without_data(job_group(group), name);
  call.waits_forever = true;
  collective_run(job_group(group), &call);
  GUARD_END;
}

ddp_status ddp_job_barrier(int64_t group, bool in_background) {
  GUARD_BEGIN;
  Request call = collective_without_data(job_group(group), "barrier");
  if (in_background && job_group(group)->size > 1) {
    background_start(job_group(group), &call, &(BackgroundWork){0});
  } else {
    collective_run(job_group(group), &call);
  }
  GUARD_END;
}
