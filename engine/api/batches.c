// Global batches, as ddp.h shows them.
#include <string.h>
#include <xxhash.h>

#include "comm/collective.h"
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

// Each word travels with its complement. A bit that is set in both results differs between ranks.
ddp_status ddp_batch_exchange(ddp_batch_message *message) {
  GUARD_BEGIN;
  enum { WORDS = sizeof *message / sizeof(uint32_t), DIGESTS = offsetof(ddp_batch_message, flags) / sizeof(uint32_t) };
  uint32_t words[WORDS + DIGESTS];
  memcpy(words, message, sizeof *message);
  for (int i = 0; i < DIGESTS; i++) {
    words[WORDS + i] = ~words[i];
  }
  Request call =
      collective_on_host(job_world(), "global batch", words, sizeof words, DTYPE_UINT8, REDUCE_OP_BITWISE_OR);
  call.signature.takes_batch = call.signature.needs_everyone = true;
  collective_run(job_world(), &call);
  for (int i = 0; i < DIGESTS; i++) {
    words[i] &= words[WORDS + i];
  }
  memcpy(message, words, sizeof *message);
  GUARD_END;
}

int32_t ddp_digest_bytes(uint32_t digest, const void *data, int64_t bytes) {
  return (int32_t)(XXH3_64bits_withSeed(data, (size_t)bytes, digest) & INT32_MAX);
}

ddp_status ddp_tensor_memory(const ddp_tensor *tensor, void **data, int64_t *bytes) {
  GUARD_BEGIN;
  REQUIRE(tensor->device == DEVICE_CPU && !tensor->sparse && tensor_is_contiguous(tensor),
          "only a contiguous tensor on the CPU shows its memory");
  storage_wait(tensor->storage);
  *data = tensor->data;
  *bytes = tensor->numel * dtype_size(tensor->dtype);
  GUARD_END;
}

int64_t ddp_batch_collectives(void) { return (int64_t)collectives_started(); }
int64_t ddp_batch_gathers(void) { return gathers_so_far(); }
