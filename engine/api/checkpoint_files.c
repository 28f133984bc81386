// What checkpoints need beside safetensors: descriptions, and digests of tensors.
#include <string.h>
#include <xxhash.h>

#include "io/tensors/description.h"

ddp_status ddp_description_pack(const char *json, int64_t bytes, ddp_tensor **description) {
  GUARD_BEGIN;
  Tensor *tensor = tensor_empty(INTS(bytes), DTYPE_UINT8, DEVICE_CPU);
  memcpy(tensor->data, json, (size_t)bytes);
  *description = retain(tensor);
  GUARD_END;
}

ddp_status ddp_description_unpack(const ddp_tensor *description, char *words, int64_t *bytes) {
  GUARD_BEGIN;
  *bytes = description_unpack(description, words);
  GUARD_END;
}

ddp_status ddp_tensor_digest(const ddp_tensor *tensor, uint64_t *digest) {
  GUARD_BEGIN;
  REQUIRE(tensor->device == DEVICE_CPU && !tensor->sparse && !is_split(tensor) && tensor_is_contiguous(tensor),
          "only an ordinary, contiguous tensor on the CPU has a digest");
  storage_wait(tensor->storage);
  XXH128_hash_t hash = XXH3_128bits(tensor->data, (size_t)(tensor->numel * dtype_size(tensor->dtype)));
  digest[0] = hash.low64;
  digest[1] = hash.high64;
  GUARD_END;
}
