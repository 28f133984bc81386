// What the pointwise kernels share.
//
// The formula and the dtypes are run-time values. All threads take the same branch, which costs nothing beside the
// memory traffic, and so a handful of kernels serves every formula and every mixture of dtypes.
#ifndef DDP_KERNELS_CUDA_POINTWISE_MAP_COMMON_CUH
#define DDP_KERNELS_CUDA_POINTWISE_MAP_COMMON_CUH

#include <type_traits>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/offsets.cuh"

// Operand 0 of the loop is the output, and operand 1 + i is input i.
enum { MAP_OUTPUT, MAP_FIRST_INPUT };

template <typename T, int INPUTS> struct MapWork {
  Formula formula;
  DType dtypes[1 + INPUTS];
  void *data[1 + INPUTS]; // NULL for a constant.
  T constants[1 + INPUTS];
  OffsetCalculator<1 + INPUTS> positions;
};

template <typename T, int INPUTS> static MapWork<T, INPUTS> map_work(const Map *map, const Loop &loop) {
  MapWork<T, INPUTS> work = {
      map->formula, {map->output->dtype}, {map->output->data}, {}, offset_calculator<1 + INPUTS>(loop)};
  for (int k = MAP_FIRST_INPUT; k <= INPUTS; k++) {
    const MapInput *input = &map->inputs[k - MAP_FIRST_INPUT];
    work.data[k] = input->array.data;
    if (input->array.data) {
      work.dtypes[k] = input->array.dtype;
    } else {
      work.constants[k] = std::is_integral_v<T> ? (T)input->integer : (T)input->number;
    }
  }
  return work;
}

#define DOMAIN_ANY true
#define DOMAIN_INTEGER (std::is_integral_v<T>)
#define DOMAIN_REAL (!std::is_integral_v<T>)
#define FORMULA_CASE(name, inputs, domain, expression) \
  case FORMULA_##name: \
    if constexpr ((inputs) == INPUTS && DOMAIN_##domain) { \
      _Pragma("unroll") for (int i = 0; i < COUNT; i++) { \
        [[maybe_unused]] T a = values[0][i], b = values[1 % INPUTS][i], c = values[2 % INPUTS][i], \
                           d = values[3 % INPUTS][i]; \
        values[0][i] = (expression); \
      } \
    } \
    break;

// Leaves the results in values[0].
template <typename T, int INPUTS, int COUNT> DEVICE void apply_formula(Formula formula, T (&values)[INPUTS][COUNT]) {
  switch (formula) {
    COMMON_FORMULAS(FORMULA_CASE) // NOLINT(bugprone-branch-clone): formulas with other inputs leave empty cases.
  default:
    break;
  }
}

// Takes any dtypes and strides.
template <typename Formulas, typename T, int INPUTS>
static __global__ void map_elements(IN_PLACE MapWork<T, INPUTS> work, int64_t first) {
  FOR_EACH_IN_GRID(position, work.positions.count - first) {
    Offsets<1 + INPUTS> offsets = offsets_at(work.positions, first + position);
    T values[INPUTS][1];
#pragma unroll
    for (int k = MAP_FIRST_INPUT; k <= INPUTS; k++) {
      values[k - MAP_FIRST_INPUT][0] =
          work.data[k] ? load_as<T>(work.data[k], work.dtypes[k], offsets.of[k]) : work.constants[k];
    }
    Formulas::apply(work.formula, values);
    store_as(work.data[MAP_OUTPUT], work.dtypes[MAP_OUTPUT], offsets.of[MAP_OUTPUT], values[0][0]);
  }
}

// Calls function<T, number of inputs>(...).
#define DISPATCH_INPUTS(count, function, T, ...) \
  ((count) == 1   ? function<T, 1>(__VA_ARGS__) \
   : (count) == 2 ? function<T, 2>(__VA_ARGS__) \
   : (count) == 3 ? function<T, 3>(__VA_ARGS__) \
                  : function<T, 4>(__VA_ARGS__))

// Maps as much of the loop as it can with vector instructions, and returns how many leading positions that was.
int64_t map_packed(const Map *map, const Loop &loop);

void map_special(const Map *map, const Loop &loop);

// Returns false, with nothing done, unless the map is a copy whose sides are dense along different dimensions.
bool map_transposing(const Map *map, const Loop &loop);

#endif
