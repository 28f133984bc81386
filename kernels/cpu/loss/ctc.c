// A thread takes whole samples, and the states of a frame fill the vectors.
#include "kernels/cpu/loss/ctc.h"

#include <string.h>

#include "kernels/cpu/parallel.h"
#include "kernels/math/scalar.h"

typedef struct Job {
  const Ctc *ctc;
  const Array *gradient;
} Job;

#define LOOPS "kernels/cpu/loss/ctc.inc"
#include "kernels/cpu/for_reals.inc"

static void for_each_sample(Job job, RangeFunction of_float, RangeFunction of_double) {
  const Array *emissions = job.ctc->emissions;
  parallel_for(emissions->shape[1], parallel_grain(emissions->shape[0] * emissions->shape[2]),
               emissions->dtype == DTYPE_FLOAT32 ? of_float : of_double, &job);
}

void ctc_forward(const Ctc *ctc) { for_each_sample((Job){ctc, NULL}, forward_samples_float, forward_samples_double); }

void ctc_backward(const Array *gradient, const Ctc *ctc) {
  for_each_sample((Job){ctc, gradient}, backward_samples_float, backward_samples_double);
}
