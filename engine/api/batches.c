// Global batches, as ddp.h shows them.
#include "comm/job.h"
#include "core/latest_batch.h"
#include "core/random.h"
#include "dispatch/placement/shares.h"

void ddp_batch_set_latest(int64_t global_size) {
  if (job_world()->size > 1) {
    latest_batch = (LatestBatch){global_size < 0 ? OWN_BATCH : GLOBAL_BATCH, global_size};
    random_follow_batch(global_size < 0);
  }
}

int64_t ddp_batch_global_size(void) {
  return latest_batch.kind == GLOBAL_BATCH && !job_is_solo() ? latest_batch.size : DDP_OWN_BATCH;
}

int64_t ddp_batch_gathers(void) { return gathers_so_far(); }
