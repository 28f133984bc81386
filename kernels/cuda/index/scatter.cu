// Writing and combining at indices without atomics, so with the same result on every run. The last assignment wins.
//
// A "slice" is a run of indices along the indexed dimension, and its "columns" are the positions that share it, such as
// an embedding's features. Short slices are read in order. Long ones are sorted, which makes each output's sources a
// run, and cut into chunks with a thread for each column. A run that crosses chunks leaves a part in each, and a second
// launch joins them: so an index that repeats thousands of times does not hold the GPU up.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/long_sum.cuh"
#include "kernels/cuda/primitives.h"
#include "kernels/cuda/reduce/sort.cuh"

enum { INDICES, SOURCE, OUTPUT, SCATTER_OPERANDS };
enum { CHUNK = 16, BUSY_THREADS = 2048, LONGEST_IN_ORDER = 16384 };

struct Scattering {
  void *output;
  const void *source;
  const int64_t *indices;
  DType dtype;
  ScatterMode mode;
  int64_t length, limit, strides[SCATTER_OPERANDS]; // Along the indexed dimension.
  Divisor column_count, chunk_count;
  OffsetCalculator<SCATTER_OPERANDS> slices, columns;
};

template <typename T> DEVICE T join(const Scattering &work, T earlier, T later) {
  switch (work.mode) {
  case SCATTER_ADD:
    return math_add(earlier, later);
  case SCATTER_MULTIPLY:
    return math_mul(earlier, later);
  case SCATTER_MAX:
    return math_max(earlier, later);
  case SCATTER_MIN:
    return math_min(earlier, later);
  default:
    return later;
  }
}

DEVICE Offsets<SCATTER_OPERANDS> start_of(const Scattering &work, int64_t slice, int64_t column) {
  Offsets<SCATTER_OPERANDS> at = offsets_at(work.slices, slice), within = offsets_at(work.columns, column);
  at.of[SOURCE] += within.of[SOURCE];
  at.of[OUTPUT] += within.of[OUTPUT];
  return at;
}

template <typename T> DEVICE T source_at(const Scattering &work, const Offsets<SCATTER_OPERANDS> &at, int64_t i) {
  return load_as<T>(work.source, work.dtype, at.of[SOURCE] + i * work.strides[SOURCE]);
}

template <typename T>
DEVICE void write_output(const Scattering &work, const Offsets<SCATTER_OPERANDS> &at, int64_t index, T value) {
  if (index_is_within(index, work.limit)) {
    int64_t offset = at.of[OUTPUT] + (index - 1) * work.strides[OUTPUT];
    store_as(work.output, work.dtype, offset, join(work, load_as<T>(work.output, work.dtype, offset), value));
  }
}

template <typename T> static __global__ void scatter_in_order(IN_PLACE Scattering work) {
  FOR_EACH_IN_GRID(item, work.slices.count * work.columns.count) {
    int64_t slice = divide(item, work.column_count);
    Offsets<SCATTER_OPERANDS> at = start_of(work, slice, item - slice * work.columns.count);
    for (int64_t i = 0; i < work.length; i++) {
      write_output(work, at, work.indices[at.of[INDICES] + i * work.strides[INDICES]], source_at<T>(work, at, i));
    }
  }
}

// For slices of at most a chunk. An output's sources are summed first, so that a 16-bit one is rounded only once.
static __global__ void add_in_order_16bit(IN_PLACE Scattering work) {
  FOR_EACH_IN_GRID(item, work.slices.count * work.columns.count) {
    int64_t slice = divide(item, work.column_count);
    Offsets<SCATTER_OPERANDS> at = start_of(work, slice, item - slice * work.columns.count);
    const int64_t *indices = work.indices + at.of[INDICES];
    unsigned is_added = 0;
    for (int i = 0; i < work.length; i++) {
      if (is_added >> i & 1) {
        continue;
      }
      int64_t index = indices[i * work.strides[INDICES]];
      float sum = 0;
      for (int later = i; later < work.length; later++) {
        if (indices[later * work.strides[INDICES]] == index) {
          sum += source_at<float>(work, at, later);
          is_added |= 1U << later;
        }
      }
      write_output(work, at, index, sum);
    }
  }
}

struct ChunkColumn {
  const SortEntry *slice;
  int64_t begin, end;
  Offsets<SCATTER_OPERANDS> at;
};

// Items count columns fastest, then chunks, then slices.
DEVICE ChunkColumn chunk_column(const Scattering &work, const SortEntry *sorted, int64_t item) {
  int64_t chunk = divide(item, work.column_count), slice = divide(chunk, work.chunk_count);
  int64_t begin = (chunk - slice * work.chunk_count.size) * CHUNK;
  return {sorted + slice * work.length, begin, lesser(begin + CHUNK, work.length),
          start_of(work, slice, item - chunk * work.columns.count)};
}

// A chunk's head is its part of a run that began earlier. Its tail is its part of one that begins here and goes on.
template <typename T>
static __global__ void scatter_chunks(IN_PLACE Scattering work, const SortEntry *sorted, int64_t items, T *heads,
                                      T *tails) {
  FOR_EACH_IN_GRID(item, items) {
    ChunkColumn own = chunk_column(work, sorted, item);
    for (int64_t i = own.begin; i < own.end;) {
      uint64_t key = own.slice[i].key;
      bool began_earlier = i > 0 && own.slice[i - 1].key == key;
      T part = source_at<T>(work, own.at, own.slice[i].position);
      for (i++; i < own.end && own.slice[i].key == key; i++) {
        part = join(work, part, source_at<T>(work, own.at, own.slice[i].position));
      }
      if (began_earlier) {
        heads[item] = part;
      } else if (i < work.length && own.slice[i].key == key) {
        tails[item] = part;
      } else {
        write_output(work, own.at, integer_of_key(key), part);
      }
    }
  }
}

template <typename T>
static __global__ void join_chunks(IN_PLACE Scattering work, const SortEntry *sorted, int64_t items, const T *heads,
                                   const T *tails) {
  FOR_EACH_IN_GRID(item, items) {
    ChunkColumn own = chunk_column(work, sorted, item);
    uint64_t key = own.slice[own.end - 1].key;
    bool goes_on = own.end < work.length && own.slice[own.end].key == key;
    if (!goes_on || (own.begin > 0 && own.slice[own.begin - 1].key == key)) {
      continue;
    }
    // With the run's length known, the loads of its heads need not wait for each other.
    int64_t later = 1, most = (work.length - 1 - own.begin) / CHUNK;
    while (later < most) {
      int64_t middle = (later + most + 1) / 2;
      if (own.slice[own.begin + middle * CHUNK].key == key) {
        later = middle;
      } else {
        most = middle - 1;
      }
    }
    if (work.mode != SCATTER_ADD) {
      T part = tails[item];
      for (int64_t chunk = work.mode == SCATTER_ASSIGN ? later : 1; chunk <= later; chunk++) {
        part = join(work, part, heads[item + chunk * work.columns.count]);
      }
      write_output(work, own.at, integer_of_key(key), part);
      continue;
    }
    LongSum<T> total;
    total += tails[item];
#pragma unroll 8
    for (int64_t chunk = 1; chunk <= later; chunk++) {
      total += heads[item + chunk * work.columns.count];
    }
    write_output(work, own.at, integer_of_key(key), total.value());
  }
}

template <typename T>
static void launch_scatter(const Scattering &work, const Array *indices, int dim, const Loop &slices) {
  int64_t threads = work.slices.count * work.columns.count, items = threads * work.chunk_count.size;
  bool adds_16bit = work.mode == SCATTER_ADD && dtype_size(work.dtype) == 2;
  bool is_busy = threads >= (int64_t)cuda_gpu->multiprocessors * BUSY_THREADS;
  if (work.length <= CHUNK || (is_busy && !adds_16bit && work.length <= LONGEST_IN_ORDER)) {
    launch(adds_16bit ? add_in_order_16bit : scatter_in_order<T>, blocks_for(threads), BLOCK_THREADS, 0, work);
    return;
  }
  T *heads = (T *)cuda_scratch(2 * items * (int64_t)sizeof(T)), *tails = heads + items;
  const SortEntry *sorted = sort_slices(indices, dim, slices, false);
  launch(scatter_chunks<T>, blocks_for(items), BLOCK_THREADS, 0, work, sorted, items, heads, tails);
  launch(join_chunks<T>, blocks_for(items), BLOCK_THREADS, 0, work, sorted, items, heads, tails);
}

void cuda_scatter(const Array *output, const Array *source, const Array *indices, int dim, ScatterMode mode) {
  int64_t slice_shape[MAX_DIMS], column_shape[MAX_DIMS];
  for (int d = 0; d < source->ndim; d++) {
    slice_shape[d] = d != dim && indices->stride[d] != 0 ? source->shape[d] : 1;
    column_shape[d] = d != dim && indices->stride[d] == 0 ? source->shape[d] : 1;
  }
  const int64_t *strides[] = {indices->stride, source->stride, output->stride};
  Loop slices, columns;
  loop_plan(&slices, source->ndim, slice_shape, SCATTER_OPERANDS, strides, LOOP_MEMORY_ORDER);
  loop_plan(&columns, source->ndim, column_shape, SCATTER_OPERANDS, strides, LOOP_MEMORY_ORDER);
  int64_t length = length_along(source, dim);
  Scattering work = {output->data,
                     source->data,
                     (const int64_t *)indices->data,
                     output->dtype,
                     mode,
                     length,
                     length_along(output, dim),
                     {stride_along(indices, dim), stride_along(source, dim), stride_along(output, dim)},
                     divisor_of(loop_count(&columns, 0)),
                     divisor_of(divide_up(length, CHUNK)),
                     offset_calculator<SCATTER_OPERANDS>(slices),
                     offset_calculator<SCATTER_OPERANDS>(columns)};
  DISPATCH_ARITHMETIC(output->dtype, launch_scatter, work, indices, dim, slices);
}
