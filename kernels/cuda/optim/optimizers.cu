// Optimiser steps. The list of tensors travels in the kernel's parameters, so one launch serves dozens of them, and
// nothing is allocated or uploaded.
#include <type_traits>

#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/offsets.cuh"
#include "kernels/cuda/primitives.h"

enum { TENSORS_PER_LAUNCH = 64, PER_THREAD = 4, PER_BLOCK = PER_THREAD * BLOCK_THREADS };

template <typename T> using Factors = std::conditional_t<std::is_same_v<T, float>, Factors_float, Factors_double>;

struct UpdatedTensor {
  void *parameter;
  const void *gradient;
  void *state[STATE_SLOTS]; // NULL where the rule has none.
  int64_t count;
};

template <typename T> struct Updates {
  OptimizerRule rule;
  int count;
  Factors<T> factors;
  unsigned first_block[TENSORS_PER_LAUNCH];
  UpdatedTensor tensors[TENSORS_PER_LAUNCH];
};

// Both move the `count` elements from `first` on: as one vector, if that is all of a thread's and they are aligned.
template <typename S, typename T> DEVICE void read_own(T *values, const void *data, int64_t first, int count) {
  const S *from = (const S *)data + first;
  Pack<S, PER_THREAD> pack = {};
  if (count == PER_THREAD && is_aligned(from, sizeof pack)) {
    pack = *(const Pack<S, PER_THREAD> *)from;
  } else {
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++) {
      pack.at[i] = from[i < count ? i : 0];
    }
  }
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++) {
    values[i] = load(&pack.at[i]);
  }
}

template <typename S, typename T> DEVICE void write_own(const T *values, void *data, int64_t first, int count) {
  S *to = (S *)data + first;
  Pack<S, PER_THREAD> pack;
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++) {
    store(&pack.at[i], values[i]);
  }
  if (count == PER_THREAD && is_aligned(to, sizeof pack)) {
    *(Pack<S, PER_THREAD> *)to = pack;
    return;
  }
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++) {
    if (i < count) {
      to[i] = pack.at[i];
    }
  }
}

template <typename... Arguments> DEVICE float update(float, Arguments... arguments) {
  return optimizer_update_float(arguments...);
}

template <typename... Arguments> DEVICE double update(double, Arguments... arguments) {
  return optimizer_update_double(arguments...);
}

template <typename S> static __global__ void update_tensors(IN_PLACE Updates<Arithmetic<S>> work) {
  typedef Arithmetic<S> T;
  int own = 0;
  for (int end = work.count; own + 1 < end;) {
    int middle = (own + end) / 2;
    if (work.first_block[middle] <= blockIdx.x) {
      own = middle;
    } else {
      end = middle;
    }
  }
  UpdatedTensor tensor = work.tensors[own];
  int64_t first = (int64_t)(blockIdx.x - work.first_block[own]) * PER_BLOCK + threadIdx.x * PER_THREAD;
  if (first >= tensor.count) {
    return;
  }
  int count = (int)lesser(PER_THREAD, tensor.count - first);
  T parameter[PER_THREAD], gradient[PER_THREAD], state[STATE_SLOTS][PER_THREAD] = {};
  read_own<S>(parameter, tensor.parameter, first, count);
  read_own<S>(gradient, tensor.gradient, first, count);
#pragma unroll
  for (int slot = 0; slot < STATE_SLOTS; slot++) {
    if (tensor.state[slot]) {
      read_own<T>(state[slot], tensor.state[slot], first, count);
    }
  }
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++) {
    if constexpr (sizeof(S) < sizeof(T)) {
      S rounded;
      store(&rounded, state[STATE_MASTER][i]);
      parameter[i] = load(&rounded) == parameter[i] ? state[STATE_MASTER][i] : parameter[i];
    }
    state[STATE_MASTER][i] = parameter[i] =
        update((T)0, work.rule, tensor.state[STATE_MOMENTUM] != NULL, tensor.state[STATE_EXTRA] != NULL, &work.factors,
               parameter[i], gradient[i], &state[STATE_MOMENTUM][i], &state[STATE_SQUARE][i], &state[STATE_EXTRA][i]);
  }
  write_own<S>(parameter, tensor.parameter, first, count);
#pragma unroll
  for (int slot = 0; slot < STATE_SLOTS; slot++) {
    if (tensor.state[slot]) {
      write_own<T>(state[slot], tensor.state[slot], first, count);
    }
  }
}

static bool share_factors(const OptimizerSettings *settings, const OptimizerItem *first, const OptimizerItem *second) {
  return settings->rule == RULE_ADAM ? first->step == second->step : (first->step == 1) == (second->step == 1);
}

template <typename S> static void update_all(const OptimizerSettings *settings, const OptimizerItem *items, int count) {
  Updates<Arithmetic<S>> work = {};
  static_assert(sizeof work <= 4096, "a kernel's parameters take at most 4 KB");
  work.rule = settings->rule;
  for (const OptimizerItem *item = items, *end = items + count; item < end;) {
    const OptimizerItem *leader = item;
    if constexpr (std::is_same_v<S, double>) {
      work.factors = optimizer_factors_double(settings, leader);
    } else {
      work.factors = optimizer_factors_float(settings, leader);
    }
    unsigned blocks = 0;
    for (work.count = 0; work.count < TENSORS_PER_LAUNCH && item < end && share_factors(settings, leader, item);
         item++) {
      UpdatedTensor tensor = {item->parameter, item->gradient, {}, item->count};
      for (int slot = 0; slot < STATE_SLOTS; slot++) {
        tensor.state[slot] = item->state[slot];
      }
      work.first_block[work.count] = blocks;
      work.tensors[work.count++] = tensor;
      blocks += (unsigned)divide_up(item->count, PER_BLOCK);
    }
    if (blocks > 0) {
      launch(update_tensors<S>, blocks, BLOCK_THREADS, 0, work);
    }
  }
}

void cuda_optimizer_step(const OptimizerSettings *settings, DType dtype, const OptimizerItem *items, int count) {
  DISPATCH_REAL(dtype, update_all, settings, items, count);
}
