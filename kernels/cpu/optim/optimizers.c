// Threads divide the elements of all parameters as if they lay end to end, so one wake-up serves a whole model.
#include "kernels/cpu/optim/optimizers.h"

#include "kernels/cpu/prefetch.h"
#include "kernels/cpu/tile.h"

typedef struct Update {
  const OptimizerSettings *settings;
  DType dtype;
  const OptimizerItem *items;
} Update;

// update_T compiles one loop for each rule and choice of state, so that none holds a branch.
#define DEFINE_UPDATE_LOOPS(T) \
  ALWAYS_INLINE void update_as_##T(OptimizerRule rule, bool has_momentum, bool has_extra, Factors_##T factors, \
                                   const OptimizerItem *item) { \
    T *parameter = item->parameter; \
    const T *gradient = item->gradient; \
    T *momentum = has_momentum ? item->state[STATE_MOMENTUM] : parameter; \
    T *square = rule != RULE_SGD ? item->state[STATE_SQUARE] : parameter; \
    T *extra = has_extra ? item->state[STATE_EXTRA] : parameter; \
    const int64_t line = CACHE_LINE_BYTES / sizeof(T); \
    int64_t count = item->count, done = 0; \
    for (; done + line <= count; done += line) { \
      prefetch_to_read(gradient + done); \
      prefetch_to_read(parameter + done); \
      has_momentum ? prefetch_to_read(momentum + done) : (void)0; \
      rule != RULE_SGD ? prefetch_to_read(square + done) : (void)0; \
      has_extra ? prefetch_to_read(extra + done) : (void)0; \
      _Pragma("omp simd") for (int64_t lane = 0; lane < line; lane++) { \
        int64_t i = done + lane; \
        parameter[i] = optimizer_update_##T(rule, has_momentum, has_extra, &factors, parameter[i], gradient[i], \
                                            &momentum[i], &square[i], &extra[i]); \
      } \
    } \
    _Pragma("omp simd") for (int64_t i = done; i < count; i++) { \
      parameter[i] = optimizer_update_##T(rule, has_momentum, has_extra, &factors, parameter[i], gradient[i], \
                                          &momentum[i], &square[i], &extra[i]); \
    } \
  } \
  VECTORISED static void update_##T(const OptimizerSettings *settings, Factors_##T factors, \
                                    const OptimizerItem *item) { \
    bool momentum = settings->uses[STATE_MOMENTUM]; \
    bool extra = settings->uses[STATE_EXTRA]; \
    if (settings->rule == RULE_SGD) { \
      momentum ? update_as_##T(RULE_SGD, true, false, factors, item) \
               : update_as_##T(RULE_SGD, false, false, factors, item); \
    } else if (settings->rule == RULE_ADAM) { \
      extra ? update_as_##T(RULE_ADAM, true, true, factors, item) \
            : update_as_##T(RULE_ADAM, true, false, factors, item); \
    } else if (momentum) { \
      extra ? update_as_##T(RULE_RMSPROP, true, true, factors, item) \
            : update_as_##T(RULE_RMSPROP, true, false, factors, item); \
    } else { \
      extra ? update_as_##T(RULE_RMSPROP, false, true, factors, item) \
            : update_as_##T(RULE_RMSPROP, false, false, factors, item); \
    } \
  }
DEFINE_UPDATE_LOOPS(float)
DEFINE_UPDATE_LOOPS(double)

static OptimizerItem part_of(const OptimizerItem *item, DType dtype, int64_t first, int64_t count) {
  OptimizerItem part = *item;
  part.parameter = element_at(item->parameter, dtype, first);
  part.gradient = element_at(item->gradient, dtype, first);
  for (int slot = 0; slot < STATE_SLOTS; slot++) {
    part.state[slot] = item->state[slot] ? element_at(item->state[slot], dtype_for_arithmetic(dtype), first) : NULL;
  }
  part.count = count;
  return part;
}

VECTORISED static void take_outside_changes(float *master, const float *rounded, const float *stored, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; i++) {
    master[i] = rounded[i] == stored[i] ? master[i] : stored[i];
  }
}

static void update_through_master(const OptimizerSettings *settings, DType dtype, const OptimizerItem *item) {
  Factors_float factors = optimizer_factors_float(settings, item);
  Chunk narrowed, rounded, widened;
  for (int64_t done = 0; done < item->count; done += CHUNK) {
    OptimizerItem part = part_of(item, dtype, done, smaller(CHUNK, item->count - done));
    Tile stored = {part.parameter, dtype, 1, 0};
    Tile master = {part.state[STATE_MASTER], DTYPE_FLOAT32, 1, 0};
    Tile narrow_master = {&narrowed, dtype, 1, 0};
    tile_copy(&narrow_master, &master, 1, part.count);
    take_outside_changes(master.data, tile_read_run(&narrow_master, part.count, DTYPE_FLOAT32, &rounded),
                         tile_read_run(&stored, part.count, DTYPE_FLOAT32, &widened), part.count);
    part.parameter = master.data;
    part.gradient = tile_read_run(&(Tile){(void *)part.gradient, dtype, 1, 0}, part.count, DTYPE_FLOAT32, &widened);
    update_float(settings, factors, &part);
    tile_copy(&stored, &master, 1, part.count);
  }
}

static void update_range(void *context, int64_t begin, int64_t end) {
  const Update *update = context;
  const OptimizerSettings *settings = update->settings;
  const OptimizerItem *item = update->items;
  for (int64_t start = 0; start < end; start += item->count, item++) {
    int64_t first = begin > start ? begin - start : 0;
    if (first >= item->count) {
      continue;
    }
    OptimizerItem part = part_of(item, update->dtype, first, smaller(item->count, end - start) - first);
    if (update->dtype == DTYPE_FLOAT32) {
      update_float(settings, optimizer_factors_float(settings, item), &part);
    } else if (update->dtype == DTYPE_FLOAT64) {
      update_double(settings, optimizer_factors_double(settings, item), &part);
    } else {
      update_through_master(settings, update->dtype, &part);
    }
  }
}

void cpu_optimizer_step(const OptimizerSettings *settings, DType dtype, const OptimizerItem *items, int count) {
  int64_t total = 0;
  for (int i = 0; i < count; i++) {
    total += items[i].count;
  }
  parallel_for(total, PARALLEL_GRAIN / 2, update_range, &(Update){settings, dtype, items});
}
