// Hashes of tensors' bits, by which ranks compare values without sending them.
#ifndef DDP_DISTRIBUTED_DIGEST_H
#define DDP_DISTRIBUTED_DIGEST_H

#include "backend/replicas.h"
#include "core/tensor.h"

static inline uint64_t hash_mix(uint64_t hash, uint64_t value) {
  uint64_t mixed = (hash + value + 1) * UINT64_C(0x9E3779B97F4A7C15);
  return mixed ^ (mixed >> 32);
}

// All of a tensor's memory; that of a copy, which the pool owns, if it is sparse or has gaps.
DigestItem digest_item(Tensor *tensor, uint64_t seed);

uint64_t digest_on_host(const DigestItem *items, int count);

// Carries one digest at a time from a GPU to the host.
typedef struct GpuDigest GpuDigest;

// Makes `*digest` at its first use; release it like any object.
void gpu_digest_start(GpuDigest **digest, Device gpu, const DigestItem *items, int count);

// Returns false if it has not arrived, unless it is told to wait.
bool gpu_digest_read(GpuDigest *digest, bool wait, uint64_t *value);

// Of the tensors' shapes and values, on any devices. It waits for a GPU that holds some, through `*reader`.
uint64_t digest_of_tensors(GpuDigest **reader, Tensors tensors);

#endif
