#include "distributed/sharding/changes.h"

#include <string.h>
#include <xxhash.h>

#include "comm/collective.h"
#include "comm/job.h"
#include "core/file_mapping.h"
#include "core/random.h"
#include "dispatch/placement/shares.h"
#include "distributed/negotiation.h"
#include "distributed/sharding/scope.h"
#include "distributed/sharding/transfers.h"

// Hashing a mapped file would read all of it on every rank.
static bool is_hashed(const Tensor *operand) {
  return !is_split(operand) && !storage_is_mapped(operand->storage) && operand->device != DEVICE_META;
}

// Ranks that were seeded differently fill a shard with different values.
static bool draws_from_stream(const Call *call) {
  return strstr(call->op->signature, "Generator") && !is_given(call->args[call->arg_count - 1]);
}

static uint64_t hash_of_next_draw(void) {
  RandomState before = random_state();
  RandomDraw draw = random_next_draw(true);
  random_restore(&before);
  return hash_mix(draw.key, draw.number);
}

static uint64_t hash_of_change(const Call *call) {
  static GpuDigest *reader;
  uint64_t hash = XXH3_64bits(call->op->name, strlen(call->op->name));
  for (int arg = 0; arg < call->arg_count; arg++) {
    const Value *value = &call->args[arg];
    Tensors tensors = tensors_in(value);
    if (value->kind == DDP_NUMBER) {
      hash = XXH3_64bits_withSeed(&value->number, sizeof value->number, hash);
    }
    for (int i = 0; i < tensors.count; i++) {
      Tensor *tensor = tensors.at[i];
      if (gathered_of(tensor->storage)) {
        uint64_t offset = (uint64_t)((char *)tensor->data - (char *)tensor->storage->data);
        hash = XXH3_64bits_withSeed(tensor->shape, (size_t)tensor->ndim * sizeof(int64_t), hash_mix(hash, offset));
      } else if (is_hashed(tensor) && tensor->sources != FROM_WHOLE_BATCH) {
        hash = hash_mix(hash, digest_of_tensors(&reader, TENSORS(tensor)));
      }
    }
  }
  return draws_from_stream(call) ? hash_mix(hash, hash_of_next_draw()) : hash;
}

static bool writes_own_values(const Call *call) {
  bool has_ordinary = false;
  for (int arg = 1; arg < call->arg_count; arg++) {
    Tensors tensors = tensors_in(&call->args[arg]);
    for (int i = 0; i < tensors.count; i++) {
      if (is_shard(tensors.at[i])) {
        return false; // An update, such as an average's, which must stay cheap.
      }
      has_ordinary |= is_hashed(tensors.at[i]);
    }
  }
  return has_ordinary || draws_from_stream(call);
}

ChangeCheck compare_change(const Call *call, const Tensor *shard) {
  if (shard_scope() == SCOPE_UPDATE || shard_scope() == SCOPE_RESET) {
    return shard_scope() == SCOPE_UPDATE ? CHANGE_ALIKE : CHANGE_DIFFERS;
  }
  const ShardLabel *label = &shard->split.partition->label;
  Replica *replica = job_is_solo() ? NULL : replica_of_shard_id(label->id);
  if (!replica || replica->tensor->storage != shard->storage || shard->device == DEVICE_META ||
      !writes_own_values(call)) {
    return CHANGE_UNCHECKED;
  }
  before_split_collective();
  EqualityCheck check = equality_check_of(hash_of_change(call));
  Request request = collective_on_host(job_world(), "", &check, sizeof check, DTYPE_UINT8, REDUCE_OP_BITWISE_OR);
  Tensor whole = whole_description(shard);
  sign_for_shard(&request, "change of", &whole, label);
  collective_run(job_world(), &request);
  replica->awaits_sync |= equality_check_failed(check);
  return equality_check_failed(check) ? CHANGE_DIFFERS : CHANGE_ALIKE;
}

void note_shard_change(const Call *call, const Tensor *shard) {
  ShardLabel *label = &shard->split.partition->label;
  label->changes = shard_scope() == SCOPE_UPDATE ? label->changes : hash_mix(label->changes, hash_of_change(call));
}
