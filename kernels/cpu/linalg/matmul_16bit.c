#include "kernels/cpu/linalg/matmul_16bit.h"

#include <string.h>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"
#include "kernels/math/elements.h"

enum { HALF = sizeof(uint16_t), HALF_BITS = 16 };

typedef uint32_t __attribute__((may_alias)) Pair;

static Tile tile_of(Strided matrix, DType dtype) {
  return (Tile){matrix.data, dtype, matrix.column_stride / HALF, matrix.row_stride / HALF};
}

// An odd last row is paired with zeros.
VECTORISED static void pair_rows(Pair *output, int64_t stride, Tile factor, int64_t depth, int64_t columns) {
  for (int64_t k = 0; k < depth; k += 2, output += stride) {
    const uint16_t *first = (const uint16_t *)factor.data + k * factor.row_stride;
    bool has_second = k + 1 < depth;
    const uint16_t *second = has_second ? first + factor.row_stride : first;
    if (has_second && factor.stride == 1) {
#pragma omp simd
      for (int64_t j = 0; j < columns; j++) {
        output[j] = first[j] | (uint32_t)second[j] << HALF_BITS;
      }
    } else {
      for (int64_t j = 0; j < columns; j++) {
        output[j] = first[j * factor.stride] | (has_second ? (uint32_t)second[j * factor.stride] << HALF_BITS : 0);
      }
    }
  }
}

void unpack_across_depth(const TileKernels *kernels, void *output, int64_t stride, Strided factor, DType dtype,
                         int64_t depth, int64_t columns) {
  Tile source = tile_of(factor, dtype);
  if (kernels->is_paired) {
    pair_rows(output, stride, source, depth, columns);
  } else {
    tile_copy(&(Tile){output, DTYPE_FLOAT32, 1, stride}, &source, depth, columns);
  }
}

void unpack_along_depth(const TileKernels *kernels, void *output, int64_t stride, Strided factor, DType dtype,
                        int64_t rows, int64_t depth) {
  if (!kernels->is_paired) {
    unpack_across_depth(kernels, output, stride, factor, dtype, rows, depth);
    return;
  }
  for (int64_t row = 0; row < rows; row++) {
    Pair *pairs = (Pair *)output + row * stride;
    pairs[(depth - 1) / 2] = 0;
    memcpy(pairs, factor.data + row * factor.row_stride, depth * HALF);
  }
}

// The pairs lie in the second half of the panel, where no row is overwritten before it has been read.
#define DEFINE_SPLIT(name) \
  VECTORISED static void split_##name##_pairs(float *panel, int64_t steps, int64_t width) { \
    for (int64_t k = 0; k < steps; k++) { \
      const Pair *pairs = (const Pair *)panel + (steps + k) * width; \
      float *first = panel + 2 * k * width, *second = first + width; \
      _Pragma("omp simd") for (int64_t j = 0; j < width; j++) { \
        uint32_t pair = pairs[j]; \
        first[j] = decode_##name##_float((uint16_t)pair); \
        second[j] = decode_##name##_float((uint16_t)(pair >> HALF_BITS)); \
      } \
    } \
  }
DEFINE_SPLIT(bfloat16)
DEFINE_SPLIT(float16)

void pack_16bit_panel(const TileKernels *kernels, void *panel, Strided right, DType dtype, int64_t depth,
                      int64_t columns) {
  // Contiguous columns are transposed a pair at a time, which takes half the shuffles.
  int64_t width = kernels->panel_width;
  int64_t pairs = right.row_stride == HALF && is_aligned_for_pairs(right.data, right.column_stride) ? depth / 2 : 0;
  if (pairs > 0) {
    kernels->pack_panel((float *)panel + (kernels->is_paired ? 0 : pairs * width),
                        (Strided){right.data, sizeof(Pair), right.column_stride}, pairs, columns);
    if (!kernels->is_paired) {
      (dtype == DTYPE_BFLOAT16 ? split_bfloat16_pairs : split_float16_pairs)(panel, pairs, width);
    }
  }
  if (2 * pairs < depth) {
    right.data += 2 * pairs * right.row_stride;
    unpack_across_depth(kernels, (float *)panel + tile_steps(kernels, 2 * pairs) * width, width, right, dtype,
                        depth - 2 * pairs, columns);
  }
}
