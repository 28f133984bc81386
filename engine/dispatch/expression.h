// What a deferred storage holds in place of values: one formula or reduction, of windows on other storages and of
// numbers. Those storages may be deferred too, so expressions form a graph without cycles.
#ifndef DDP_DISPATCH_EXPRESSION_H
#define DDP_DISPATCH_EXPRESSION_H

#include "backend/fusion.h"
#include "core/deferral.h"
#include "core/tensor.h"

// Where the positions of some shape lie in a storage, in elements. Unused strides are 0.
typedef struct Access {
  int64_t offset;
  int64_t stride[MAX_DIMS];
} Access;

// Its storage is the source of the reading in the same position. Without one it is a number.
typedef struct Operand {
  DType dtype;
  Access access;
  double number;
} Operand;

typedef enum ExpressionKind {
  EXPRESSION_FORMULA,
  EXPRESSION_REDUCTION,
  EXPRESSION_UNPOOLING, // Only dispatch/fusion_patterns.h can compute it.
} ExpressionKind;

typedef struct Expression {
  Deferral deferral;
  ExpressionKind kind;
  Formula formula;
  Reduction reduction;
  double scale;
  DType arithmetic, dtype;

  // Of the result, or of what is reduced: without sizes of 1, and in the order of memory, from the outermost.
  int ndim;
  int64_t shape[MAX_DIMS];
  int64_t numel;
  Access result;
  int operand_count;
  Operand operands[MAP_MAX_INPUTS];

  int64_t origin;            // The call that made it, for the profiler.
  bool is_gradient;          // Backward made it, so no dead Lua value holds it, and its references can be believed.
  int64_t computed_elements; // How many of its values programs have worked out, and not stored.
  int64_t collections_before, age_when_measured; // In collections of dead tensors.
  uint64_t visit;                                // The last walk over the graph that met it.
} Expression;

static inline Expression *expression_of(const Storage *storage) { return (Expression *)storage_deferral(storage); }

static inline Storage *operand_source(const Expression *expression, int position) {
  return expression->deferral.readings[position].source;
}

static inline void *access_data(const Storage *storage, DType dtype, const Access *access) {
  return (char *)storage->data + access->offset * dtype_size(dtype);
}

// Each walk over the graph takes a new number.
uint64_t expression_new_visit(void);

// Both set all that says what is computed, but no source. `map` describes `inputs`, with NULL for each number.
void expression_set_formula(Expression *expression, const Map *map, const Tensor *output, Tensor *const *inputs);

// `output` has the input's dimensions, with size 1 where they are reduced.
void expression_set_reduction(Expression *expression, Reduction reduction, const Tensor *output, const Tensor *input,
                              double scale);

// A program of `shape` reads a formula's result through `window`. Finds how it would read an operand in place of that.
// Returns false if no strides can say it, as when the window merges dimensions that the operand repeats unevenly.
bool expression_compose(const Expression *expression, int position, Ints shape, const Access *window, Access *composed);

// Whether the window has each element of the result just once.
bool expression_is_covered(const Expression *expression, Ints shape, const Access *window);

bool access_equal(const Access *first, const Access *second);

#endif
