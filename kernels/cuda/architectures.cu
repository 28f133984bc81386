// Machine code runs on the later minor versions of its own major one, and the driver compiles PTX for any later GPU.
// nvcc lists the architectures, and scripts/build/cuda.cmake says which is the first with PTX.
#include "kernels/cuda/architectures.h"

#include <cuda_runtime.h>

bool cuda_has_code_for(int capability) {
  static const int architectures[] = {__CUDA_ARCH_LIST__};
  for (int architecture : architectures) {
    if (architecture / 100 == capability / 10 && architecture / 10 <= capability) {
      return true;
    }
  }
#ifdef DDP_FIRST_PTX
  return capability >= DDP_FIRST_PTX;
#else
  return false;
#endif
}
