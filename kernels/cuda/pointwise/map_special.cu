// The special formulas, in kernels of their own.
#include "kernels/cuda/pointwise/map_common.cuh"
#include "kernels/math/special.h"

struct SpecialFormulas {
  template <typename T, int INPUTS, int COUNT> DEVICE void apply(Formula formula, T (&values)[INPUTS][COUNT]) {
    switch (formula) {
      SPECIAL_FORMULAS(FORMULA_CASE) // NOLINT(bugprone-branch-clone): formulas with other inputs leave empty cases.
    default:
      break;
    }
  }
};

template <typename T, int INPUTS> static void launch_special(const Map *map, const Loop &loop) {
  launch(map_elements<SpecialFormulas, T, INPUTS>, blocks_for(loop_count(&loop, 0)), BLOCK_THREADS, 0,
         map_work<T, INPUTS>(map, loop), (int64_t)0);
}

template <typename T> static void choose_inputs(const Map *map, const Loop &loop) {
  (map->input_count == 1 ? launch_special<T, 1> : launch_special<T, 2>)(map, loop);
}

void map_special(const Map *map, const Loop &loop) { DISPATCH_ARITHMETIC(map->arithmetic, choose_inputs, map, loop); }
