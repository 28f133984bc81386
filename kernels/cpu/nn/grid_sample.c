// A thread takes whole samples, so that no two add to one pixel. The corners of a block of points serve all channels.
#include "kernels/cpu/nn/grid_sample.h"

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/tile.h"
#include "kernels/math/scalar.h"

enum { POINTS = 256, CORNERS = 4 };

typedef struct Job {
  const GridSample *sample, *gradients;
} Job;

#define LOOPS "kernels/cpu/nn/grid_sample.inc"
#include "kernels/cpu/for_reals.inc"

static void run(Job job) {
  const Array *sampled = job.sample->sampled;
  parallel_for(sampled->shape[0], parallel_grain(sampled->shape[1] * sampled->shape[2]),
               sampled->dtype == DTYPE_FLOAT32 ? run_samples_float : run_samples_double, &job);
}

void grid_sample_forward(const GridSample *sample) { run((Job){sample, NULL}); }
void grid_sample_backward(const GridSample *gradients, const GridSample *sample) { run((Job){sample, gradients}); }
