#include "kernels/cpu/loss/cross_entropy.h"

#include <math.h>
#include <string.h>

#include "kernels/cpu/multiply_add.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"
#include "kernels/math/scalar.h"

// Exponentials are summed in blocks, so that a large vocabulary loses no precision.
enum { BLOCK_CLASSES = 1024 };

// Short rows would fill few whole vectors, so their exponentials are taken for a band of rows at a time.
enum { LONGEST_SHORT_ROW = 63, BAND_ROWS = 16 };

typedef struct Rows {
  const CrossEntropy *loss;
  const Array *result, *grad;
} Rows;

#define LOOPS "kernels/cpu/loss/cross_entropy.inc"
#include "kernels/cpu/for_reals.inc"

void cross_entropy_forward(const Array *losses, const CrossEntropy *loss) {
  parallel_for(loss->scores->shape[0], parallel_grain(loss->scores->shape[1]),
               losses->dtype == DTYPE_FLOAT32 ? loss_rows_float : loss_rows_double, &(Rows){loss, losses, NULL});
}

void cross_entropy_backward(const Array *scores_grad, const Array *grad, const CrossEntropy *loss) {
  parallel_for(loss->scores->shape[0], parallel_grain(loss->scores->shape[1]),
               grad->dtype == DTYPE_FLOAT32 ? gradient_rows_float : gradient_rows_double,
               &(Rows){loss, scores_grad, grad});
}
