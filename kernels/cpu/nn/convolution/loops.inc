// The loops of loops.h, for the Vector that the including file defines. A quad is four adjacent floats.
#include <string.h>

// Sanitizers would take a minute to compile all the copies of the loops.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define INLINE TARGET __attribute__((noinline)) static
#define UNROLLED _Pragma("GCC unroll 1")
#else
#define INLINE TARGET static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")
#endif

typedef uint32_t Bits __attribute__((vector_size(sizeof(Vector))));

// The upper halves of its lanes are the nearest bfloat16. A NaN stays one if its lower half is 0, as it is in whatever
// was computed from bfloat16.
INLINE Vector with_rounding(Vector values) {
  Bits bits = (Bits)values;
  return (Vector)(bits + 0x7FFF + (bits >> 16 & 1));
}

INLINE Vector rounded_if(bool rounds, Vector values) {
  return rounds ? unless_nan(values, (Vector)((Bits)with_rounding(values) & 0xFFFF0000)) : values;
}

#include "kernels/cpu/nn/convolution/filters.inc"
#include "kernels/cpu/nn/convolution/matmul.inc"
#include "kernels/cpu/nn/convolution/winograd_transforms.inc"

const ConvolutionLoops LOOPS_NAME = {.multiply = multiply,
                                     .unpack_filters = unpack_filters,
                                     .pack_filters = pack_filters,
                                     .add_rows = add_rows,
                                     .add_narrow_rows = add_narrow_rows,
                                     .input_to_points = input_to_points,
                                     .output_to_points = output_to_points,
                                     .points_to_output = points_to_output,
                                     .filter_to_points = filter_to_points,
                                     .points_to_filter = points_to_filter};
