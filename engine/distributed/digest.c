#include "distributed/digest.h"

#include <stdlib.h>
#include <string.h>

#include "dispatch/kernel_calls.h"
#include "ops/sparse/sparse.h"

enum { LANES = 4 };

DigestItem digest_item(Tensor *tensor, uint64_t seed) {
  storage_wait(tensor->storage);
  if (!tensor_is_dense(tensor)) {
    tensor = tensor->sparse ? sparse_to_dense(tensor) : as_contiguous(tensor);
  }
  int64_t element_bytes = dtype_size(tensor->dtype);
  return (DigestItem){tensor->data, tensor->numel * element_bytes, (uint32_t)element_bytes, (uint32_t)seed};
}

uint64_t digest_on_host(const DigestItem *items, int count) {
  uint64_t digest = 0;
  for (const DigestItem *item = items; item < items + count; item++) {
    uint64_t lanes[LANES] = {item->seed}, words[LANES];
    for (int64_t done = 0; done < item->bytes; done += (int64_t)sizeof words) {
      if (item->bytes - done >= (int64_t)sizeof words) {
        memcpy(words, (const char *)item->data + done, sizeof words);
      } else {
        memset(words, 0, sizeof words);
        memcpy(words, (const char *)item->data + done, (size_t)(item->bytes - done));
      }
      for (int lane = 0; lane < LANES; lane++) {
        lanes[lane] = hash_mix(lanes[lane], words[lane]);
      }
    }
    for (int lane = 0; lane < LANES; lane++) {
      digest = hash_mix(digest, lanes[lane]);
    }
  }
  return digest;
}

struct GpuDigest {
  Object object;
  Device gpu;
  DigestReader *reader;
  void (*free_reader)(DigestReader *reader);
};

static void destroy_gpu_digest(void *self) {
  GpuDigest *digest = self;
  if (digest->reader) {
    digest->free_reader(digest->reader);
  }
  free(digest);
}

void gpu_digest_start(GpuDigest **digest, Device gpu, const DigestItem *items, int count) {
  const ReplicaKernels *kernels = backend_for(gpu)->replicas;
  if (!*digest || (*digest)->gpu != gpu) {
    GpuDigest *made = object_new(sizeof *made, destroy_gpu_digest);
    made->gpu = gpu;
    made->free_reader = kernels->free_reader;
    made->reader = kernels->new_reader();
    ASSIGN(*digest, made);
  }
  kernels->start_digest((*digest)->reader, items, count);
}

bool gpu_digest_read(GpuDigest *digest, bool wait, uint64_t *value) {
  return backend_for(digest->gpu)->replicas->read_digest(digest->reader, wait, value);
}

uint64_t digest_of_tensors(GpuDigest **reader, Tensors tensors) {
  uint64_t digest = 0;
  DigestItem *on_gpu = NULL;
  Device gpu = DEVICE_CPU;
  int gpu_count = 0;
  for (int i = 0; i < tensors.count; i++) {
    Tensor *tensor = tensors.at[i];
    for (int d = 0; d < tensor->ndim; d++) {
      digest = hash_mix(digest, (uint64_t)tensor->shape[d]);
    }
    DigestItem item = digest_item(tensor, (uint64_t)i);
    if (tensor->device == DEVICE_CPU) {
      digest = hash_mix(digest, digest_on_host(&item, 1));
    } else if (item.bytes > 0) {
      on_gpu = on_gpu ? on_gpu : pool_allocate((size_t)tensors.count, sizeof(DigestItem));
      gpu = gpu_count == 0 ? tensor->device : gpu;
      on_gpu[gpu_count++] = tensor->device == gpu ? item : digest_item(on_device(tensor, gpu), (uint64_t)i);
    }
  }
  uint64_t of_gpu = 0;
  if (gpu_count > 0) {
    gpu_digest_start(reader, gpu, on_gpu, gpu_count);
    gpu_digest_read(*reader, true, &of_gpu);
  }
  return hash_mix(digest, of_gpu);
}
