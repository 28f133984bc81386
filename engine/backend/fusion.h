// Several operators in one pass over memory: any program of pointwise formulas and reductions, and a few patterns of
// batch norm, relu and max pooling that have kernels of their own. Valid as C and as CUDA C++.
//
// Each value is rounded as the separate kernels round it, so no result depends on what was fused.
#ifndef DDP_BACKEND_FUSION_H
#define DDP_BACKEND_FUSION_H

#include "backend/batch_norm.h"
#include "kernels/program.h"
#include "kernels/window.h"

enum { MOST_FUSED_BFLOAT16_CHANNELS = 4096 };

// An array without data is absent. Activations and gradients are all float32, float64 or bfloat16, and what
// belongs to the channels is of their arithmetic type.
//
// Without `indices`, it is an activation: (input - center) * scale + offset, plus `addend`, and then relu if it
// `has_relu`. With them, it is the gradient of max pooling: `pooled` put back at the indices, and 0 wherever that
// activation, if there is an `input`, is not positive.
typedef struct FusedValues {
  Array values;                // Where they go if they must be stored after all. A gradient is channels-last images.
  Array input, addend;         // Both lie in memory as the values do. The first is shaped (outer, C, inner).
  Array center, scale, offset; // (C)
  bool has_relu;
  Array pooled, indices;
  Window window;
} FusedValues;

typedef struct FusionKernels {
  // A sum's bits may depend on the program's shape, on the reduced dimensions and on the values, but on nothing else in
  // the program: ranks can differ in what they still have deferred. It may fail, before it has written anything.
  void (*run)(const Program *program);

  // Smaller results cost less to compute at once. All real sums of this many elements go through `run`.
  int64_t least_elements;

  // ---- The patterns. A back end has all of them or none. ----

  // Writes the `scale` and `offset` that normalise around the mean.
  void (*scale_and_offset)(const Array *scale, const Array *offset, const Normalization *normalization);

  // Writes `fused->values`. It never fails.
  void (*materialize)(const FusedValues *fused);

  // PoolingKernels.max of an activation without addend, whose values are channels-last images.
  void (*max_pool)(const Array *pooled, const Array *indices, const FusedValues *activation, const Window *window);

  // What Normalization.grad_generator takes. The pool owns it, and it borrows `gradient`. NULL if computing the
  // gradient twice would cost more than storing it once.
  const struct RowGenerator *(*grad_generator)(const FusedValues *gradient);
} FusionKernels;

#endif
