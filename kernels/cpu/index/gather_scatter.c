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
} IndexRun;

typedef void (*IndexLoop)(const IndexRun *run);

// `action` moves a value between *dense and *indexed.
#define DEFINE_INDEX_LOOP(name, Stored, action) \
  VECTORISED static void name(const IndexRun *given) { \
    typedef Stored Element; \
    const IndexRun run = *given; \
    if (run.index_stride == 0 && run.dense_stride == 1 && run.indexed_stride == 1) { \
      if (index_is_within(*run.indices, run.limit)) { \
        Element *row = (Element *)run.indexed + (*run.indices - 1) * run.step; \
        _Pragma("omp simd") for (int64_t i = 0; i < run.count; i++) { \
          Element *dense = (Element *)run.dense + i; \
          Element *indexed = row + i; \
          action; \
        } \
      } \
      return; \
    } \
    for (int64_t i = 0; i < run.count; i++) { \
      int64_t index = run.indices[i * run.index_stride]; \
      if (index_is_within(index, run.limit)) { \
        Element *dense = (Element *)run.dense + i * run.dense_stride; \
        Element *indexed = (Element *)run.indexed + i * run.indexed_stride + (index - 1) * run.step; \
        action; \
      } \
    } \
  }

#define DEFINE_INDEX_LOOPS(name, dtype, Stored, T, unused) \
  DEFINE_INDEX_LOOP(gather_##name, Stored, *dense = *indexed) \
  DEFINE_INDEX_LOOP(assign_##name, Stored, *indexed = *dense) \
  DEFINE_INDEX_LOOP(accumulate_##name, Stored, \
                    *indexed = \
                        encode_##name##_##T(math_add(decode_##name##_##T(*indexed), decode_##name##_##T(*dense))))
ELEMENT_TYPES(DEFINE_INDEX_LOOPS, )

#define INDEX_LOOP_ENTRY(name, dtype, Stored, T, action) [dtype] = action##_##name,
static const IndexLoop gathers[DTYPE_COUNT] = {ELEMENT_TYPES(INDEX_LOOP_ENTRY, gather)};
static const IndexLoop assignments[DTYPE_COUNT] = {ELEMENT_TYPES(INDEX_LOOP_ENTRY, assign)};
static const IndexLoop accumulations[DTYPE_COUNT] = {ELEMENT_TYPES(INDEX_LOOP_ENTRY, accumulate)};

typedef struct Indexing {
  const Array *dense, *indexed, *indices;
  int dim;
  IndexLoop loop;
  int shared_dim; // The dimension that threads divide, or -1.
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
    run.indexed = element_at(work->indexed->data, dense->dtype, offsets[INDEXED]);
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
  run_indexing(&(Indexing){output, input, indices, dim, gathers[output->dtype], -1}, -1);
}

void cpu_scatter(const Array *output, const Array *source, const Array *indices, int dim, bool accumulate) {
  IndexLoop loop = (accumulate ? accumulations : assignments)[output->dtype];
  run_indexing(&(Indexing){source, output, indices, dim, loop, -1}, dim);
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
