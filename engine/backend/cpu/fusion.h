// Activations and gradients that are described instead of stored, and the passes that read them as they are.
//
// Each value is rounded as the separate kernels round it, so no result depends on what was stored.
#ifndef DDP_BACKEND_CPU_FUSION_H
#define DDP_BACKEND_CPU_FUSION_H

#include "backend/batch_norm.h"
#include "kernels/window.h"

// An array without data is absent. All but the taps are float32, or all float64.
//
// Without `taps`, it is an activation: (input - center) * slope + offset, plus `addend`, and then at least 0 if it
// `rectifies`. With them, it is a gradient: `pooled` put back where the taps point, and 0 wherever that activation,
// if there is an `input`, is not positive.
typedef struct Recipe {
  Array values;                // Where they go if they are needed after all. A gradient is channels-last images.
  Array input, addend;         // Both lie in memory as the values do. The first is shaped (outer, C, inner).
  Array center, slope, offset; // (C)
  bool rectifies;
  Array pooled, taps;
  Window window;
} Recipe;

// Writes the `slope` and `offset` that normalise around the mean.
void cpu_normalization_terms(const Array *slope, const Array *offset, const Normalization *normalization);

void cpu_recipe_fill(const Recipe *recipe);

// PoolingKernels.max of an activation without addend, whose values are channels-last images.
void cpu_recipe_max(const Array *pooled, const Array *taps, const Recipe *activation, const Window *window);

// Whether making a gradient twice costs less than storing it once.
bool cpu_recipe_is_quick(const Recipe *gradient);

// What Normalization.grad_maker takes. The pool owns it, and it borrows the recipe.
const struct RowMaker *cpu_recipe_rows(const Recipe *gradient);

#endif
