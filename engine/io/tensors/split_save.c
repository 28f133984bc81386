#include "io/tensors/split_save.h"

#include <string.h>
#include <xxhash.h>

#include "comm/collective.h"
#include "comm/job.h"
#include "core/shard.h"
#include "dispatch/placement/shares.h"
#include "io/tensors/lockstep.h"
#include "io/tensors/safetensors_write.h"

typedef struct Save {
  const char *path;
  const ddp_file_entry *entries;
  int64_t count;
  bool with_checksum;
} Save;

// If only some ranks save, the error gives the advice that fits. Unlike a batch, shards leave the random streams alone.
static void announce(const ddp_file_entry *entries, int64_t count) {
  before_split_collective();
  Request call = collective_without_data(job_world(), modes.subject);
  for (const ddp_file_entry *entry = entries; entry < entries + count; entry++) {
    call.signature.on_shard |= is_shard(entry->tensor);
    call.signature.on_split |= is_split(entry->tensor) && !is_shard(entry->tensor);
  }
  collective_run(job_world(), &call);
}

// Pieces carry no names, so ranks with different tables would mix their tensors.
static void require_same_split_tensors(const Save *save) {
  uint64_t own = 0;
  for (const ddp_file_entry *entry = save->entries; entry < save->entries + save->count; entry++) {
    if (is_split(entry->tensor)) {
      Tensor whole = whole_description(entry->tensor);
      const char *text = pool_format("%s %s %d", entry->name, tensor_text(&whole), entry->tensor->split.dim);
      own += XXH3_64bits(text, strlen(text));
    }
  }
  uint64_t first = own;
  lockstep_broadcast(&first, sizeof first, 0);
  REQUIRE(own == first, "all ranks must save the same split tensors, but their names, shapes or dtypes differ from "
                        "rank 0's");
}

// Returns NULL on a rank that does not write.
static Output *open_each_file_once(const char *path) {
  Output *output = NULL;
  bool needs_writer = path != NULL;
  for (int writer = lockstep_first_rank(needs_writer); writer >= 0; writer = lockstep_first_rank(needs_writer)) {
    OutputClaim claim = {0};
    if (writer == job_world()->rank) {
      output = output_open(path);
      claim = output_claim(output);
    }
    lockstep_broadcast(&claim, sizeof claim, writer);
    needs_writer = needs_writer && !output && !output_claim_covers(&claim, path);
  }
  return output;
}

static void save_in_lockstep(void *context) {
  const Save *save = context;
  require_same_split_tensors(save);
  write_safetensors(open_each_file_once(save->path), save->entries, save->count, save->with_checksum);
}

void save_with_split_tensors(const char *path, const ddp_file_entry *entries, int64_t count, bool with_checksum) {
  announce(entries, count);
  lockstep_run(save_in_lockstep, &(Save){path, entries, count, with_checksum});
}
