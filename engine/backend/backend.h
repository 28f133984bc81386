// The back-end table: everything that a device does for the engine. Valid as C and as CUDA C++.
//
// Operators check arguments and allocate results, so a back end sees only valid arrays on its own device, and no
// empty ones. Every dtype and any strides are allowed unless an entry says otherwise. Calls may run later, but in
// order. They report trouble by failing (core/error.h).
//
// The primitives are enough to express every operator. Each family of larger kernels has a header of its own. A kernel
// that is not optional also needs an empty one in meta.c.
#ifndef DDP_BACKEND_BACKEND_H
#define DDP_BACKEND_BACKEND_H

#include "kernels/primitives.h"

// Words the error for an index out of range. The texts last as long as the process.
typedef struct IndexCheck {
  IndexRange range;
  const char *subject;   // "cross_entropy"
  const char *argument;  // "target". With a complaint it may be NULL, and then no position is named.
  const char *things;    // "classes"
  const char *complaint; // If set, the indices are flags, and this is what is wrong where one is not 1.
} IndexCheck;

typedef struct Backend {
  // Between dense host memory and the device. `upload` is done with the host memory when it returns; `download`
  // waits for the data.
  void (*upload)(void *device_data, const void *host_data, int64_t bytes);
  void (*download)(void *host_data, const void *device_data, int64_t bytes);
  void (*synchronize)(void);

  // output = formula(inputs), element by element. The output may be one of the inputs, but overlaps none partly.
  // An input's strides may be negative.
  void (*map)(const Map *map);

  // Optional. Joins row-major matrices of bytes side by side, each `widths[i]` wide.
  void (*join_rows)(void *output, const void *const *parts, const int64_t *widths, int count, int64_t rows);

  // Optional. Pads in one pass.
  void (*pad_rows)(const RowPadding *padding);

  // Reduces the dimensions in which `output` has size 1 and `input` has not. A sum or product is accumulated in the
  // output's arithmetic type or wider; a real sum is multiplied by `scale`. The ARG kinds reduce at most one dimension,
  // and write int64 positions that count from 1.
  void (*reduce)(Reduction reduction, const Array *output, const Array *input, double scale);

  // What the elements come to, up to each one along a dimension.
  void (*scan)(const Scan *scan);

  // The positions, from 1, that sort a dimension. It is stable, and NaN is the largest value.
  void (*sort)(const Sort *sort);

  // Where each of `values` {B, M} would go in its row of `sorted` {B, N}, from 1: before equal entries, or after them.
  // `sorted` is contiguous and has the arithmetic type that they are compared in. `places` is contiguous int64.
  void (*search)(const Array *places, const Array *sorted, const Array *values, bool passes_equals);

  // Reports the first of the int64 `indices` that is out of range through backend_fail_index: at once, or when the
  // host next waits for the device or polls it. Until then every kernel must skip such an index.
  void (*check_indices)(const Array *indices, const IndexCheck *check);

  // For example, with `dim` 1 of 3 dimensions: output[i][j][k] = input[i][indices[i][j][k] - 1][k]. `indices` is int64
  // and has the output's shape; it often has strides of 0, which moves whole rows.
  void (*gather)(const Array *output, const Array *input, const Array *indices, int dim);

  // Its transpose: output[i][indices[i][j][k] - 1][k] += source[i][j][k], with the same result on every run. Sums
  // are at least as accurate as float32's however many terms they have, and a 16-bit output is rounded once.
  // Other modes take the place of +=. In an assignment, one of the sources of a repeated index wins.
  void (*scatter)(const Array *output, const Array *source, const Array *indices, int dim, ScatterMode mode);

  // Optional. Row i of `sums` becomes the sum of the rows of `table` that ids[starts[i] - 1] up to the next start, or
  // the end, name. All are contiguous, the first two float32 or float64, and the others int64. It skips the id
  // `padding`.
  void (*sum_bags)(const Array *sums, const Array *table, const Array *ids, const Array *starts, int64_t padding);

  // Both fill a contiguous array. Element i of `arange` is first + i * step.
  void (*arange)(const Array *output, double first, double step);
  void (*random)(const Array *output, Distribution distribution, double a, double b, RandomDraw draw);

  const struct MatmulKernels *matmul;
  const struct LinalgKernels *linalg;
  const struct ConvolutionKernels *convolution;
  const struct PoolingKernels *pooling;
  const struct OptimizerKernels *optimizers;

  // These may be NULL: their operators then run their reference form.
  const struct BatchNormKernels *batch_norm;
  const struct CrossEntropyKernels *cross_entropy;
  const struct SoftmaxKernels *softmax;
  const struct NormKernels *norms;
  const struct InterpolationKernels *interpolation;
  const struct GridSampleKernels *grid_sample;
  const struct CtcKernels *ctc;
  const struct AttentionKernels *attention;
  const struct RecurrentKernels *recurrent;

  // NULL where batch norm, relu and max pooling each make their own pass.
  const struct FusionKernels *fusion;

  // NULL on the host, which needs neither few launches nor reads without waiting.
  const struct ReplicaKernels *replicas;

  // Exchanges between the devices of several ranks. NULL where they go through the host.
  const struct CollectiveKernels *collectives;
} Backend;

#endif
