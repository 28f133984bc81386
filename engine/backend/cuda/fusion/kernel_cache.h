// Compiled kernels on disk, in DDP_KERNEL_CACHE or the user's cache folder. Nothing here fails: an entry that is
// missing, damaged or cannot be written only costs a compilation.
#ifndef DDP_BACKEND_CUDA_FUSION_KERNEL_CACHE_H
#define DDP_BACKEND_CUDA_FUSION_KERNEL_CACHE_H

#include <stddef.h>
#include <xxhash.h>

// A cubin or PTX. Whoever gets one frees `data`, which is NULL if there is none.
typedef struct KernelImage {
  char *data;
  size_t bytes;
} KernelImage;

KernelImage kernel_cache_read(XXH128_hash_t key);
void kernel_cache_write(XXH128_hash_t key, KernelImage image);

#endif
