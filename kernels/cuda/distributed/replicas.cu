// Copies and digests over lists of tensors. A launch takes its part of the list as a parameter, and gives each item
// blocks in proportion to its size.
#include "kernels/cuda/distributed/replicas.h"

#include <stdlib.h>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/offsets.cuh"
#include "kernels/cuda/warps.cuh"

enum { ITEMS_PER_LAUNCH = 96, PER_THREAD = 16, PER_BLOCK = PER_THREAD * BLOCK_THREADS };

template <typename Item> struct Batch {
  Item items[ITEMS_PER_LAUNCH];
  unsigned first_block[ITEMS_PER_LAUNCH + 1];
  int count;
};

PORTABLE int64_t unit_bytes(const DigestItem &item) { return lesser(item.element_bytes, 4); }
PORTABLE int64_t length_of(const DigestItem &item) { return item.bytes / unit_bytes(item); }
PORTABLE int64_t length_of(const CopyItem &item) { return item.room; }

// Takes as many items as fit a launch, and returns how many blocks they need.
template <typename Item> static unsigned fill(Batch<Item> *batch, const Item *items, int count) {
  batch->count = (int)lesser(count, ITEMS_PER_LAUNCH);
  batch->first_block[0] = 0;
  for (int i = 0; i < batch->count; i++) {
    batch->items[i] = items[i];
    batch->first_block[i + 1] = batch->first_block[i] + (unsigned)divide_up(length_of(items[i]), PER_BLOCK);
  }
  return batch->first_block[batch->count];
}

// This block's item, and this thread's first position in it.
template <typename Item> DEVICE Item own_item(const Batch<Item> &batch, int64_t *first) {
  int low = 0, high = batch.count - 1;
  while (low < high) {
    int middle = (low + high + 1) / 2;
    if (batch.first_block[middle] <= blockIdx.x) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  *first = (int64_t)(blockIdx.x - batch.first_block[low]) * PER_BLOCK + threadIdx.x;
  return batch.items[low];
}

// ---- Copies ----

// All loads come before the stores, so that they are in flight together.
template <typename Bits> static __global__ void copy_bits(IN_PLACE Batch<CopyItem> batch) {
  int64_t first = 0;
  CopyItem item = own_item(batch, &first);
  Bits held[PER_THREAD];
#pragma unroll
  for (int k = 0; k < PER_THREAD; k++) {
    int64_t i = first + k * BLOCK_THREADS;
    held[k] = i < item.count ? ((const Bits *)item.from)[i] : (Bits)0;
  }
#pragma unroll
  for (int k = 0; k < PER_THREAD; k++) {
    int64_t i = first + k * BLOCK_THREADS;
    if (i < item.room) {
      ((Bits *)item.to)[i] = held[k];
    }
  }
}

static __global__ void convert(IN_PLACE Batch<CopyItem> batch, DType to, DType from) {
  int64_t first = 0;
  CopyItem item = own_item(batch, &first);
  for (int64_t i = first; i < lesser(first + PER_BLOCK, item.room); i += BLOCK_THREADS) {
    store_as(item.to, to, i, i < item.count ? load_as<float>(item.from, from, i) : 0.0F);
  }
}

void cuda_replicas_copy(DType to, DType from, const CopyItem *items, int count) {
  int64_t size = dtype_size(to);
  void (*same_dtype)(Batch<CopyItem>) = copy_bits<uint64_t>;
  if (size == 4) {
    same_dtype = copy_bits<uint32_t>;
  } else if (size == 2) {
    same_dtype = copy_bits<uint16_t>;
  } else if (size == 1) {
    same_dtype = copy_bits<uint8_t>;
  }
  Batch<CopyItem> batch = {};
  for (int done = 0; done < count; done += batch.count) {
    unsigned blocks = fill(&batch, items + done, count - done);
    if (blocks > 0 && to == from) {
      launch(same_dtype, blocks, BLOCK_THREADS, 0, batch);
    } else if (blocks > 0) {
      launch(convert, blocks, BLOCK_THREADS, 0, batch, to, from);
    }
  }
}

// ---- Digests ----

struct DigestReader {
  unsigned long long *on_device, *on_host;
  cudaEvent_t arrival;
};

DEVICE uint64_t scramble(uint64_t bits) {
  bits *= 0x9E3779B97F4A7C15ULL;
  bits ^= bits >> 32;
  bits *= 0xD1342543DE82EF95ULL;
  return bits ^ (bits >> 29);
}

// A sum of integers does not depend on the order of its terms, so atomics give the same digest on every run.
static __global__ void add_digests(IN_PLACE Batch<DigestItem> batch, unsigned long long *digest) {
  int64_t first = 0;
  DigestItem item = own_item(batch, &first);
  int64_t unit = unit_bytes(item), end = lesser(first + PER_BLOCK, length_of(item));
  uint64_t sum = 0;
  for (int64_t i = first; i < end; i += BLOCK_THREADS) {
    uint32_t bits = unit == 4   ? ((const uint32_t *)item.data)[i]
                    : unit == 2 ? ((const uint16_t *)item.data)[i]
                                : ((const uint8_t *)item.data)[i];
    sum += scramble(scramble(((uint64_t)item.seed << 40) + (uint64_t)i + 1) + bits);
  }
  int64_t total = block_sum((int64_t)sum);
  if (threadIdx.x == 0) {
    atomicAdd(digest, (unsigned long long)total);
  }
}

DigestReader *cuda_replicas_new_reader(void) {
  DigestReader made = {};
  CUDA_CHECK(cudaMalloc((void **)&made.on_device, sizeof *made.on_device));
  CUDA_CHECK(cudaMallocHost((void **)&made.on_host, sizeof *made.on_host));
  CUDA_CHECK(cudaEventCreateWithFlags(&made.arrival, cudaEventDisableTiming));
  DigestReader *reader = (DigestReader *)malloc(sizeof made);
  if (!reader) {
    cuda_fail("the host is out of memory");
  }
  *reader = made;
  return reader;
}

void cuda_replicas_free_reader(DigestReader *reader) {
  cudaEventSynchronize(reader->arrival);
  cudaEventDestroy(reader->arrival);
  cudaFreeHost(reader->on_host);
  cudaFree(reader->on_device);
  free(reader);
}

void cuda_replicas_start_digest(DigestReader *reader, const DigestItem *items, int count) {
  cuda_zero(reader->on_device, sizeof *reader->on_device);
  Batch<DigestItem> batch = {};
  for (int done = 0; done < count; done += batch.count) {
    unsigned blocks = fill(&batch, items + done, count - done);
    if (blocks > 0) {
      launch(add_digests, blocks, BLOCK_THREADS, 0, batch, reader->on_device);
    }
  }
  CUDA_CHECK(cudaMemcpyAsync(reader->on_host, reader->on_device, sizeof *reader->on_host, cudaMemcpyDeviceToHost,
                             cuda_gpu->stream));
  CUDA_CHECK(cudaEventRecord(reader->arrival, cuda_gpu->stream));
}

bool cuda_replicas_read_digest(DigestReader *reader, bool wait, uint64_t *digest) {
  cudaError_t status = cudaEventQuery(reader->arrival);
  if (status == cudaErrorNotReady) {
    cudaGetLastError();
    if (!wait) {
      return false;
    }
    cuda_host_waits++;
    status = cudaEventSynchronize(reader->arrival);
  }
  cuda_check(status, "the replica check");
  *digest = *reader->on_host;
  return true;
}
