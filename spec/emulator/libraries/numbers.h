// Elements of the four real types, as the libraries' stand-ins read and write them. They compute in double.
#ifndef DDP_EMULATOR_LIBRARIES_NUMBERS_H
#define DDP_EMULATOR_LIBRARIES_NUMBERS_H

#include <cstdint>

#include "cuda_runtime_api.h"
#include "kernels/math/bits.h"

namespace emulator {

inline size_t bytes_of(cudaDataType type) { return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2; }

inline bool is_aligned(const void *data, size_t bytes) { return (uintptr_t)data % bytes == 0; }

inline double read_number(const void *data, cudaDataType type, int64_t offset) {
  switch (type) {
  case CUDA_R_32F:
    return ((const float *)data)[offset];
  case CUDA_R_64F:
    return ((const double *)data)[offset];
  case CUDA_R_16F:
    return float_of_float16(((const uint16_t *)data)[offset]);
  default:
    return float_of_bfloat16(((const uint16_t *)data)[offset]);
  }
}

inline void write_number(void *data, cudaDataType type, int64_t offset, double value) {
  if (type == CUDA_R_32F) {
    ((float *)data)[offset] = (float)value;
  } else if (type == CUDA_R_64F) {
    ((double *)data)[offset] = value;
  } else {
    ((uint16_t *)data)[offset] = type == CUDA_R_16F ? float16_of_float((float)value) : bfloat16_of_float((float)value);
  }
}

inline double round_to(cudaDataType type, double value) {
  double stored = 0;
  write_number(&stored, type, 0, value);
  return read_number(&stored, type, 0);
}

// What a tensor core keeps of a float32: 10 bits of its fraction.
inline double round_to_tf32(double value) {
  return value == value ? float_of_bits((bits_of_float((float)value) + 0x1000U) & ~0x1fffU) : value;
}

// Four sums, so that the compiler can use vectors.
inline double dot(const double *a, const double *b, int64_t count) {
  double sums[4] = {0, 0, 0, 0};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    for (int lane = 0; lane < 4; lane++) {
      sums[lane] += a[i + lane] * b[i + lane];
    }
  }
  for (; i < count; i++) {
    sums[0] += a[i] * b[i];
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

} // namespace emulator

#endif
