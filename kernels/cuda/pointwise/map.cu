// Pointwise formulas: the choice of kernel, and the one that takes any dtypes and strides.
#include "kernels/cuda/pointwise/map_common.cuh"
#include "kernels/cuda/primitives.h"

template <typename T, int INPUTS> static __global__ void map_elements(IN_PLACE MapWork<T, INPUTS> work, int64_t first) {
  FOR_EACH_IN_GRID(position, work.positions.count - first) {
    Offsets<1 + INPUTS> offsets = offsets_at(work.positions, first + position);
    T values[INPUTS][1];
#pragma unroll
    for (int k = MAP_FIRST_INPUT; k <= INPUTS; k++) {
      values[k - MAP_FIRST_INPUT][0] =
          work.data[k] ? load_as<T>(work.data[k], work.dtypes[k], offsets.of[k]) : work.constants[k];
    }
    apply_formula(work.formula, values);
    store_as(work.data[MAP_OUTPUT], work.dtypes[MAP_OUTPUT], offsets.of[MAP_OUTPUT], values[0][0]);
  }
}

template <typename T, int INPUTS> static void launch_elements(const Map *map, const Loop &loop, int64_t first) {
  launch(map_elements<T, INPUTS>, blocks_for(loop_count(&loop, 0) - first), BLOCK_THREADS, 0,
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
