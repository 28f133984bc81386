// The primitive kernels on a GPU; backend/backend.h says what each does. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_CUDA_PRIMITIVES_H
#define DDP_KERNELS_CUDA_PRIMITIVES_H

#include "kernels/math/optimizers.h"
#include "kernels/primitives.h"

#ifdef __cplusplus
extern "C" {
#endif

void cuda_map(const Map *map);
void cuda_reduce(Reduction reduction, const Array *output, const Array *input, double scale);
void cuda_scan(const Scan *scan);
void cuda_sort(const Sort *sort);
void cuda_search(const Array *places, const Array *sorted, const Array *values, bool passes_equals);
void cuda_gather(const Array *output, const Array *input, const Array *indices, int dim);
void cuda_scatter(const Array *output, const Array *source, const Array *indices, int dim, ScatterMode mode);
void cuda_arange(const Array *output, double first, double step);
void cuda_random(const Array *output, Distribution distribution, double a, double b, RandomDraw draw);
void cuda_optimizer_step(const OptimizerSettings *settings, DType dtype, const OptimizerItem *items, int count);
void cuda_sum_squares(double *total, DType dtype, const GradientSpan *gradients, int count);
void cuda_scale_gradients(const void *factor, DType dtype, const GradientSpan *gradients, int count);

// Between arrays of one shape, with any dtypes and strides.
void cuda_copy(const Array *output, const Array *input);

// Host memory that the device writes: the first bad index since `is_set` was last cleared.
typedef struct IndexFault {
  int64_t is_set, position, value, limit;
  const void *origin;
} IndexFault;

void cuda_find_bad_index(const Array *indices, IndexRange range, const void *origin, IndexFault *fault);

#ifdef __cplusplus
}
#endif

#endif
