// Gather and scatter. Both loop over a "dense" array, which has the shape of the indices, and reach into an "indexed"
// one.
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitives.h"
#include "kernels/cpu/tile.h"
#include "kernels/loop.h"
#include "kernels/math/elements.h"

enum { DENSE, INDEXED, INDICES, INDEX_OPERANDS };

// One run of the innermost dimension.
typedef struct IndexRun {
  void *dense, *indexed;
  const int64_t *indices;
  int64_t dense_stride, indexed_stride, index_stride;
  int64_t count;
  int64_t step, limit; // The stride and size of the indexed dimension.
  int64_t dense_step;
} IndexRun;

typedef void (*IndexLoop)(const IndexRun *run);

// `action` moves a value between *dense and *indexed. With `indexes_both`, the index applies to the first array too.
#define DEFINE_INDEX_LOOP(name, DenseStored, IndexedStored, indexes_both, action) \
  VECTORISED static void name(const IndexRun *given) { \
    typedef DenseStored Dense; \
    typedef IndexedStored Indexed; \
    const IndexRun run = *given; \
    int64_t dense_step = (indexes_both) ? run.dense_step : 0; \
    if (run.index_stride == 0 && run.dense_stride == 1 && run.indexed_stride == 1) { \
      if (index_is_within(*run.indices, run.limit)) { \
        Dense *dense_row = (Dense *)run.dense + (*run.indices - 1) * dense_step; \
        Indexed *row = (Indexed *)run.indexed + (*run.indices - 1) * run.step; \
        _Pragma("omp simd") for (int64_t i = 0; i < run.count; i++) { \
          Dense *dense = dense_row + i; \
          Indexed *indexed = row + i; \
          action; \
        } \
      } \
      return; \
    } \
    if (run.index_stride == 1 && run.dense_stride == 1 && run.indexed_stride == 0 && run.step == 1 && \
        !(indexes_both)) { \
      _Pragma("GCC unroll 4") for (int64_t i = 0; i < run.count; i++) { \
        if (__builtin_expect(index_is_within(run.indices[i], run.limit), 1)) { \
          Dense *dense = (Dense *)run.dense + i; \
          Indexed *indexed = (Indexed *)run.indexed + (run.indices[i] - 1); \
          action; \
        } \
      } \
      return; \
    } \
    for (int64_t i = 0; i < run.count; i++) { \
      int64_t index = run.indices[i * run.index_stride]; \
      if (index_is_within(index, run.limit)) { \
        Dense *dense = (Dense *)run.dense + i * run.dense_stride + (index - 1) * dense_step; \
        Indexed *indexed = (Indexed *)run.indexed + i * run.indexed_stride + (index - 1) * run.step; \
        action; \
      } \
    } \
  }

#define DEFINE_COMBINING_LOOP(how, name, Stored, T) \
  DEFINE_INDEX_LOOP(scatter_##how##_##name, Stored, Stored, false, \
                    *indexed = \
                        encode_##name##_##T(math_##how(decode_##name##_##T(*indexed), decode_##name##_##T(*dense))))
#define DEFINE_INDEX_LOOPS(name, dtype, Stored, T, unused) \
  DEFINE_INDEX_LOOP(gather_##name, Stored, Stored, false, *dense = *indexed) \
  DEFINE_INDEX_LOOP(assign_##name, Stored, Stored, false, *indexed = *dense) \
  DEFINE_COMBINING_LOOP(add, name, Stored, T) \
  DEFINE_COMBINING_LOOP(mul, name, Stored, T) \
  DEFINE_COMBINING_LOOP(max, name, Stored, T) \
  DEFINE_COMBINING_LOOP(min, name, Stored, T)
ELEMENT_TYPES(DEFINE_INDEX_LOOPS, )

// For sums in float64: the first and the last move the indexed outputs to the sums and back.
typedef struct WideLoops {
  IndexLoop load, add, store;
} WideLoops;

#define DEFINE_WIDE_LOOPS(name, Stored) \
  DEFINE_INDEX_LOOP(load_wide_##name, Stored, double, true, *indexed = decode_##name##_double(*dense)) \
  DEFINE_INDEX_LOOP(add_wide_##name, Stored, double, false, *indexed += decode_##name##_double(*dense)) \
  DEFINE_INDEX_LOOP(store_wide_##name, Stored, double, true, *dense = encode_##name##_double(*indexed))
DEFINE_WIDE_LOOPS(float16, uint16_t)
DEFINE_WIDE_LOOPS(bfloat16, uint16_t)
DEFINE_WIDE_LOOPS(float32, float)

#define WIDE_LOOPS(name) \
  { load_wide_##name, add_wide_##name, store_wide_##name }
static const WideLoops wide_loops[DTYPE_COUNT] = {[DTYPE_FLOAT16] = WIDE_LOOPS(float16),
                                                  [DTYPE_BFLOAT16] = WIDE_LOOPS(bfloat16),
                                                  [DTYPE_FLOAT32] = WIDE_LOOPS(float32)};

#define INDEX_LOOP_ENTRY(name, dtype, Stored, T, action) [dtype] = action##_##name,
static const IndexLoop gathers[DTYPE_COUNT] = {ELEMENT_TYPES(INDEX_LOOP_ENTRY, gather)};
static const IndexLoop scatters[][DTYPE_COUNT] = {[SCATTER_ASSIGN] = {ELEMENT_TYPES(INDEX_LOOP_ENTRY, assign)},
                                                  [SCATTER_ADD] = {ELEMENT_TYPES(INDEX_LOOP_ENTRY, scatter_add)},
                                                  [SCATTER_MULTIPLY] = {ELEMENT_TYPES(INDEX_LOOP_ENTRY, scatter_mul)},
                                                  [SCATTER_MAX] = {ELEMENT_TYPES(INDEX_LOOP_ENTRY, scatter_max)},
                                                  [SCATTER_MIN] = {ELEMENT_TYPES(INDEX_LOOP_ENTRY, scatter_min)}};

typedef struct Indexing {
  const Array *dense, *indexed, *indices;
  int dim;
  IndexLoop loop;
  int64_t dense_step; // For a loop that indexes both arrays.
  int shared_dim;     // The dimension that threads divide, or -1.
} Indexing;

static void index_part(void *context, int64_t begin, int64_t end) {
  const Indexing *work = context;
  const Array *dense = work->dense;
  int64_t shape[MAX_DIMS];
  int64_t indexed_strides[MAX_DIMS];
  for (int d = 0; d < dense->ndim; d++) {
    shape[d] = d == work->shared_dim ? end - begin : dense->shape[d];
    indexed_strides[d] = d == work->dim ? 0 : work->indexed->stride[d];
  }
  const int64_t *strides[INDEX_OPERANDS] = {dense->stride, indexed_strides, work->indices->stride};
  Loop loop;
  loop_plan(&loop, dense->ndim, shape, INDEX_OPERANDS, strides, LOOP_MEMORY_ORDER);
  const LoopDim *inner = &loop.dims[0];
  IndexRun run = {.dense_stride = inner->stride[DENSE],
                  .indexed_stride = inner->stride[INDEXED],
                  .index_stride = inner->stride[INDICES],
                  .count = inner->size,
                  .dense_step = work->dense_step,
                  .step = dense->ndim > 0 ? work->indexed->stride[work->dim] : 0,
                  .limit = dense->ndim > 0 ? work->indexed->shape[work->dim] : 1};
  int64_t run_count = loop_count(&loop, 1);
  for (int64_t position = 0; position < run_count; position++) {
    int64_t offsets[LOOP_MAX_OPERANDS];
    loop_offsets(&loop, 1, position, offsets);
    for (int k = 0; k < INDEX_OPERANDS && begin > 0; k++) {
      offsets[k] += begin * strides[k][work->shared_dim];
    }
    run.dense = element_at(dense->data, dense->dtype, offsets[DENSE]);
    run.indexed = element_at(work->indexed->data, work->indexed->dtype, offsets[INDEXED]);
    run.indices = (const int64_t *)work->indices->data + offsets[INDICES];
    work->loop(&run);
  }
}

// Threads divide the outermost dimension but `whole_dim`. A scatter keeps its indexed dimension whole: then one
// thread owns each output, and adds its sources in order.
static void run_indexing(Indexing *work, int whole_dim) {
  const Array *dense = work->dense;
  int shared = -1;
  for (int d = 0; d < dense->ndim; d++) {
    if (d != whole_dim && dense->shape[d] > 1 && (shared < 0 || dense->stride[d] > dense->stride[shared])) {
      shared = d;
    }
  }
  work->shared_dim = shared;
  if (shared < 0) {
    index_part(work, 0, 1);
    return;
  }
  // Parts of one row should not share cache lines.
  int64_t narrowest = dense->stride[shared] <= 1 ? 64 : 1;
  int64_t grain = parallel_grain(array_numel(dense) / dense->shape[shared]);
  parallel_for(dense->shape[shared], grain > narrowest ? grain : narrowest, index_part, work);
}

void cpu_gather(const Array *output, const Array *input, const Array *indices, int dim) {
  run_indexing(&(Indexing){output, input, indices, dim, gathers[output->dtype], 0, -1}, -1);
}

// ---- Adding in float64. A 16-bit sum stops growing after a few hundred terms, and a float32 one after millions. ----

enum { MOST_FLOAT32_TERMS = 1 << 14, LEAST_SUMS = 1 << 17, ELEMENTS_PER_SUM = 4, COUNTED_BUCKETS = 2048 };

// How many sums are kept at a time: enough for a whole slice along `dim`, but else no more bytes than the arrays have.
static int64_t sums_capacity(const Array *output, const Array *source, int dim) {
  int64_t outputs = array_numel(output), share = (outputs + array_numel(source)) / ELEMENTS_PER_SUM;
  int64_t least = output->shape[dim] > LEAST_SUMS ? output->shape[dim] : LEAST_SUMS;
  return smaller(outputs, share > least ? share : least);
}

// At least the most sources that any output has. One list of indices for all slices is worth a quick count.
static int64_t most_terms(const Array *indices, int dim) {
  int64_t length = indices->shape[dim], most = 0;
  for (int d = 0; d < indices->ndim; d++) {
    if (d != dim && indices->shape[d] > 1 && indices->stride[d] != 0) {
      return length;
    }
  }
  int64_t counts[COUNTED_BUCKETS] = {0};
  for (int64_t i = 0; i < length && most <= MOST_FLOAT32_TERMS; i++) {
    int64_t count = ++counts[((const uint64_t *)indices->data)[i * indices->stride[dim]] % COUNTED_BUCKETS];
    most = count > most ? count : most;
  }
  return most;
}

int64_t cpu_scatter_add_scratch_bytes(const Array *output, const Array *source, const Array *indices, int dim) {
  int64_t length = source->ndim > 0 ? source->shape[dim] : 1;
  bool loses_digits = output->dtype == DTYPE_FLOAT32
                          ? length > MOST_FLOAT32_TERMS && most_terms(indices, dim) > MOST_FLOAT32_TERMS
                          : dtype_size(output->dtype) == 2 && length > 1;
  return loses_digits ? sums_capacity(output, source, dim) * (int64_t)sizeof(double) : 0;
}

static void copy_wide(const Array *output, const Array *input) {
  cpu_map(&(Map){FORMULA_copy, DTYPE_FLOAT64, output, 1, {{.array = *input}}});
}

static void add_wide(const Array *output, const Array *source, const Array *indices, int dim, void *scratch) {
  const WideLoops *loops = &wide_loops[output->dtype];
  Array sums = *output;
  sums.data = scratch;
  sums.dtype = DTYPE_FLOAT64;
  for (int64_t d = sums.ndim - 1, stride = 1; d >= 0; stride *= sums.shape[d--]) {
    sums.stride[d] = stride;
  }
  if (output->shape[dim] <= source->shape[dim]) {
    copy_wide(&sums, output);
    run_indexing(&(Indexing){source, &sums, indices, dim, loops->add, 0, -1}, dim);
    copy_wide(output, &sums);
    return;
  }
  // A few rows of a large table: the others are left alone.
  Array indexed = *output;
  indexed.shape[dim] = source->shape[dim];
  indexed.stride[dim] = 0;
  run_indexing(&(Indexing){&indexed, &sums, indices, dim, loops->load, output->stride[dim], -1}, dim);
  run_indexing(&(Indexing){source, &sums, indices, dim, loops->add, 0, -1}, dim);
  run_indexing(&(Indexing){&indexed, &sums, indices, dim, loops->store, output->stride[dim], -1}, dim);
}

static Array part_of(const Array *array, int dim, int64_t first, int64_t count) {
  Array part = *array;
  part.data = element_at(array->data, array->dtype, first * array->stride[dim]);
  part.shape[dim] = count;
  return part;
}

// Cuts the other dimensions, from `cut` on, until a part's sums fit.
static void add_wide_in_parts(const Array *output, const Array *source, const Array *indices, int dim, int cut,
                              int64_t capacity, void *scratch) {
  if (array_numel(output) <= capacity) {
    add_wide(output, source, indices, dim, scratch);
    return;
  }
  cut += cut == dim;
  int64_t size = output->shape[cut], fitting = capacity / (array_numel(output) / size),
          step = fitting > 1 ? fitting : 1;
  for (int64_t first = 0; first < size; first += step) {
    int64_t count = smaller(step, size - first);
    Array parts[] = {part_of(output, cut, first, count), part_of(source, cut, first, count),
                     part_of(indices, cut, first, count)};
    add_wide_in_parts(&parts[0], &parts[1], &parts[2], dim, cut + 1, capacity, scratch);
  }
}

void cpu_scatter(const Array *output, const Array *source, const Array *indices, int dim, ScatterMode mode,
                 void *scratch) {
  if (scratch) {
    add_wide_in_parts(output, source, indices, dim, 0, sums_capacity(output, source, dim), scratch);
    return;
  }
  run_indexing(&(Indexing){source, output, indices, dim, scatters[mode][output->dtype], 0, -1}, dim);
}

VECTORISED static bool are_within(const int64_t *indices, int64_t count, int64_t limit) {
  int64_t outside = 0;
  for (int64_t i = 0; i < count; i++) {
    outside |= !index_is_within(indices[i], limit);
  }
  return !outside;
}

int64_t cpu_find_bad_index(const Array *indices, IndexRange range, int64_t *value) {
  Loop loop;
  loop_plan(&loop, indices->ndim, indices->shape, 1, (const int64_t *[]){indices->stride}, LOOP_ROW_MAJOR);
  const LoopDim *inner = &loop.dims[0];
  int64_t distinct = inner->stride[0] == 0 ? 1 : inner->size;
  int64_t run_count = loop_count(&loop, 1);
  for (int64_t run = 0; run < run_count; run++) {
    int64_t offsets[LOOP_MAX_OPERANDS];
    loop_offsets(&loop, 1, run, offsets);
    if (inner->stride[0] == 1 && are_within((const int64_t *)indices->data + offsets[0], distinct, range.limit)) {
      continue;
    }
    for (int64_t i = 0; i < distinct; i++) {
      int64_t index = ((const int64_t *)indices->data)[offsets[0] + i * inner->stride[0]];
      if (!index_is_within(index, range.limit) && !(range.has_ignored && index == range.ignored)) {
        *value = index;
        return run * inner->size + i;
      }
    }
  }
  return -1;
}
