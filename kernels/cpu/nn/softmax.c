// Vectors run along a row whose elements are adjacent, and otherwise across a band of neighbouring rows.
#include "kernels/cpu/nn/softmax.h"

#include "kernels/cpu/multiply_add.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/tile.h"
#include "kernels/math/scalar.h"

enum { BAND = 256 };

// `values` is the input in forward, and the output in backward.
typedef struct Rows {
  const Array *result, *values, *grad;
  bool is_log;
} Rows;

#define LOOPS "kernels/cpu/nn/softmax.inc"
#include "kernels/cpu/for_reals.inc"

static void for_each_band(Rows rows, RangeFunction along, RangeFunction across) {
  const int64_t *shape = rows.values->shape;
  parallel_for(shape[0] * ceil_div(shape[2], BAND), parallel_grain(shape[1] * smaller(shape[2], BAND)),
               shape[2] == 1 ? along : across, &rows);
}

void softmax_forward(const Array *output, const Array *input, bool is_log) {
  bool is_float = input->dtype == DTYPE_FLOAT32;
  for_each_band((Rows){output, input, NULL, is_log}, is_float ? softmax_along_float : softmax_along_double,
                is_float ? softmax_across_float : softmax_across_double);
}

void softmax_backward(const Array *input_grad, const Array *grad, const Array *output, bool is_log) {
  bool is_float = output->dtype == DTYPE_FLOAT32;
  for_each_band((Rows){input_grad, output, grad, is_log}, is_float ? gradient_along_float : gradient_along_double,
                is_float ? gradient_across_float : gradient_across_double);
}
