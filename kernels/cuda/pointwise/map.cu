// Pointwise formulas: the choice of kernel.
#include "kernels/cuda/pointwise/map_common.cuh"
#include "kernels/cuda/primitives.h"

struct CommonFormulas {
  template <typename T, int INPUTS> DEVICE void apply(Formula formula, T (&values)[INPUTS][1]) {
    apply_formula(formula, values);
  }
};

template <typename T, int INPUTS> static void launch_elements(const Map *map, const Loop &loop, int64_t first) {
  launch(map_elements<CommonFormulas, T, INPUTS>, blocks_for(loop_count(&loop, 0) - first), BLOCK_THREADS, 0,
         map_work<T, INPUTS>(map, loop), first);
}

template <typename T> static void map_from(const Map *map, const Loop &loop, int64_t first) {
  DISPATCH_INPUTS(map->input_count, launch_elements, T, map, loop, first);
}

void cuda_map(const Map *map) {
  const int64_t *strides[LOOP_MAX_OPERANDS] = {map->output->stride};
  for (int i = 0; i < map->input_count; i++) {
    strides[MAP_FIRST_INPUT + i] = map->inputs[i].array.data ? map->inputs[i].array.stride : NULL;
  }
  Loop loop;
  loop_plan(&loop, map->output->ndim, map->output->shape, 1 + map->input_count, strides, LOOP_MEMORY_ORDER);
  if ((int)map->formula >= FIRST_SPECIAL_FORMULA) {
    map_special(map, loop);
    return;
  }
  int64_t done = map_packed(map, loop);
  if (done < loop_count(&loop, 0) && !map_transposing(map, loop)) {
    DISPATCH_ARITHMETIC(map->arithmetic, map_from, map, loop, done);
  }
}

void cuda_copy(const Array *output, const Array *input) {
  Map map = {FORMULA_copy, dtype_for_arithmetic(input->dtype), output, 1, {}};
  map.inputs[0].array = *input;
  cuda_map(&map);
}
