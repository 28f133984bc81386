#include "dispatch/expression.h"

#include <float.h>
#include <string.h>

uint64_t expression_new_visit(void) {
  static uint64_t last_visit;
  return ++last_visit;
}

bool access_equal(const Access *first, const Access *second) { return memcmp(first, second, sizeof *first) == 0; }

// Takes the model's shape, and writes which of its dimensions each of the expression's is. One that repeats its
// elements has no place in memory, and stays where it is.
static void take_shape(Expression *expression, const Tensor *model, int *dims) {
  int count = 0;
  for (int d = 0; d < model->ndim; d++) {
    if (model->shape[d] == 1) {
      continue;
    }
    int place = count++;
    for (; place > 0 && model->stride[dims[place - 1]] > 0 && model->stride[dims[place - 1]] < model->stride[d];
         place--) {
      dims[place] = dims[place - 1];
    }
    dims[place] = d;
  }
  expression->ndim = count;
  expression->numel = model->numel;
  for (int d = 0; d < count; d++) {
    expression->shape[d] = model->shape[dims[d]];
  }
}

static Access access_of(const Expression *expression, const int *dims, const Array *array, const Storage *storage) {
  Access access = {(int64_t)((uintptr_t)array->data - (uintptr_t)storage->data) / dtype_size(array->dtype), {0}};
  for (int d = 0; d < expression->ndim; d++) {
    access.stride[d] = array->shape[dims[d]] == 1 ? 0 : array->stride[dims[d]];
  }
  return access;
}

void expression_set_formula(Expression *expression, const Map *map, const Tensor *output, Tensor *const *inputs) {
  int dims[MAX_DIMS];
  take_shape(expression, output, dims);
  expression->kind = EXPRESSION_FORMULA;
  expression->formula = map->formula;
  expression->arithmetic = map->arithmetic;
  expression->dtype = output->dtype;
  expression->result = access_of(expression, dims, &output->array, output->storage);
  expression->operand_count = map->input_count;
  for (int i = 0; i < map->input_count; i++) {
    const MapInput *input = &map->inputs[i];
    expression->operands[i] =
        inputs[i] ? (Operand){inputs[i]->dtype, access_of(expression, dims, &input->array, inputs[i]->storage), 0}
                  : (Operand){.number = input->number};
  }
}

void expression_set_reduction(Expression *expression, Reduction reduction, const Tensor *output, const Tensor *input,
                              double scale) {
  int dims[MAX_DIMS];
  take_shape(expression, input, dims);
  expression->kind = EXPRESSION_REDUCTION;
  expression->reduction = reduction;
  expression->scale = scale;
  // A count must be exact.
  DType counter = input->numel / output->numel <= 1 << FLT_MANT_DIG ? DTYPE_FLOAT32 : DTYPE_FLOAT64;
  expression->arithmetic = dtype_is_real(output->dtype) ? dtype_for_arithmetic(output->dtype) : counter;
  expression->dtype = output->dtype;
  expression->result = access_of(expression, dims, &output->array, output->storage);
  expression->operand_count = 1;
  expression->operands[0] = (Operand){input->dtype, access_of(expression, dims, &input->array, input->storage), 0};
}

// The result is dense, so an offset in it is a number whose digits are positions. Neighbouring dimensions along which
// the operand is evenly strided make one digit. The window can be followed as long as no digit overflows.
bool expression_compose(const Expression *expression, int position, Ints shape, const Access *window,
                        Access *composed) {
  const Access *operand = &expression->operands[position].access;
  if (access_equal(window, &expression->result) && ints_equal(shape, (Ints){expression->shape, expression->ndim})) {
    *composed = *operand;
    return true;
  }
  *composed = (Access){operand->offset, {0}};
  for (int inner = expression->ndim - 1, outer; inner >= 0; inner = outer) {
    int64_t unit = expression->result.stride[inner], size = expression->shape[inner], stride = operand->stride[inner];
    for (outer = inner - 1; outer >= 0 && operand->stride[outer] == stride * size; outer--) {
      size *= expression->shape[outer];
    }
    int64_t reach = window->offset / unit % size;
    composed->offset += reach * stride;
    for (int d = 0; d < shape.count; d++) {
      int64_t digit = window->stride[d] / unit % size;
      composed->stride[d] += digit * stride;
      reach += digit * (shape.at[d] - 1);
    }
    if (reach >= size) {
      return false;
    }
  }
  return true;
}

bool expression_is_covered(const Expression *expression, Ints shape, const Access *window) {
  int64_t covered = 1;
  for (int round = 0; round < shape.count; round++) {
    int d = 0;
    while (d < shape.count && window->stride[d] != covered) {
      d++;
    }
    if (d == shape.count) {
      return false;
    }
    covered *= shape.at[d];
  }
  return covered == expression->numel;
}
