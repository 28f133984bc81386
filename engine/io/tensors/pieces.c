#include "io/tensors/pieces.h"

#include <string.h>

#include "comm/collective.h"
#include "comm/job.h"
#include "core/file_mapping.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/shares.h"
#include "io/tensors/lockstep.h"

enum { PIECE_BYTES = 1 << 21 };

Piece piece_first(const Tensor *tensor) {
  Piece piece = {.ndim = tensor->ndim};
  int64_t room = PIECE_BYTES / dtype_size(tensor->dtype);
  for (int dim = tensor->ndim - 1; dim >= 0; dim--) {
    int64_t size = whole_size(tensor, dim);
    piece.whole[dim] = size;
    piece.shape[dim] = piece.step[dim] = size < room ? size : room;
    piece.is_past_end |= size == 0;
    room = size > 0 && size <= room ? room / size : 1;
  }
  return piece;
}

void piece_advance(Piece *piece) {
  for (int dim = piece->ndim - 1; dim >= 0; dim--) {
    int64_t next = piece->start[dim] + piece->step[dim];
    piece->start[dim] = next < piece->whole[dim] ? next : 0;
    int64_t rest = piece->whole[dim] - piece->start[dim];
    piece->shape[dim] = rest < piece->step[dim] ? rest : piece->step[dim];
    if (piece->start[dim] > 0) {
      return;
    }
  }
  piece->is_past_end = true;
}

Tensor *piece_window(const Tensor *tensor, const Piece *piece) {
  Split split = {.dim = tensor->split.dim};
  int64_t shape[MAX_DIMS], offset = 0;
  for (int dim = 0; dim < piece->ndim; dim++) {
    int64_t start = piece->start[dim];
    shape[dim] = piece->shape[dim];
    if (is_split(tensor) && dim == split.dim) {
      PartitionBuilder builder = {.rank = tensor->split.partition->rank};
      partition_add_range(&builder, tensor->split.partition, start, start + shape[dim]);
      split.partition = partition_finish(&builder, 1);
      start = partition_own_before(tensor->split.partition, start);
      shape[dim] = split.partition->share;
    }
    offset += start * tensor->stride[dim];
  }
  return mark_split(tensor_window(tensor, (Ints){shape, piece->ndim}, strides_of(tensor), offset), split);
}

static Tensor *rows_of(const Tensor *tensor, int dim, int64_t start, int64_t count) {
  int64_t shape[MAX_DIMS];
  memcpy(shape, tensor->shape, sizeof shape);
  shape[dim] = count;
  return tensor_window(tensor, (Ints){shape, tensor->ndim}, strides_of(tensor), start * tensor->stride[dim]);
}

// `joined` has the whole piece's shape, and holds each rank's part in row-major order, one after the other.
static Tensor *in_whole_order(const Tensor *joined, Split split) {
  const Partition *partition = split.partition;
  Tensor *whole = tensor_empty(shape_of(joined), joined->dtype, DEVICE_CPU);
  int64_t *rows = pool_allocate((size_t)job_world()->size, sizeof *rows), shape[MAX_DIMS], offset = 0;
  for (int64_t i = 0; i < partition->run_count; i++) {
    rows[partition->runs[i].rank] += partition->runs[i].length * partition->repeats;
  }
  memcpy(shape, joined->shape, sizeof shape);
  Tensor **parts = pool_allocate((size_t)job_world()->size, sizeof(Tensor *));
  for (int rank = 0; rank < job_world()->size; rank++) {
    shape[split.dim] = rows[rank];
    parts[rank] = tensor_over(joined->storage, offset, (Ints){shape, joined->ndim}, joined->dtype);
    offset += parts[rank]->numel * dtype_size(joined->dtype);
    rows[rank] = 0;
  }
  size_t mark = pool_mark();
  for (int64_t start = 0, end = 0; start < partition->size; start = end) {
    int rank = partition_owner(partition, start, &end);
    run_copy(rows_of(whole, split.dim, start, end - start), rows_of(parts[rank], split.dim, rows[rank], end - start));
    rows[rank] += end - start;
    pool_drain(mark);
  }
  return whole;
}

// Unlike whole_of, it works on the host, where the bytes are wanted, and leaves the ranks' random streams alone.
static Tensor *gather_parts(Tensor *own, const Piece *piece, const Partition *partition) {
  Tensor *joined = tensor_empty((Ints){piece->shape, piece->ndim}, own->dtype, DEVICE_CPU);
  int64_t width = dtype_size(own->dtype);
  Group *world = job_world();
  Request call =
      collective_on_host(world, modes.subject, joined->data, joined->numel * width, DTYPE_UINT8, REDUCE_OP_GATHER);
  collective_set_part(world, &call, own->data, own->numel * width);
  lockstep_enter();
  collective_run(world, &call);
  after_split_collective(partition);
  lockstep_leave();
  return joined;
}

void pieces_read(Tensor *tensor, void (*use)(void *context, const void *data, size_t bytes), void *context) {
  size_t mark = pool_mark();
  for (Piece piece = piece_first(tensor); !piece.is_past_end; piece_advance(&piece)) {
    storage_wait(tensor->storage);
    Tensor *window = piece_window(tensor, &piece), *values = on_device(as_contiguous(window), DEVICE_CPU);
    storage_wait(values->storage);
    if (is_split(window)) {
      values = gather_parts(values, &piece, window->split.partition);
    }
    if (use) {
      values = is_split(window) ? in_whole_order(values, window->split) : values;
      storage_wait(values->storage);
      use(context, values->data, (size_t)(values->numel * dtype_size(values->dtype)));
    }
    tensor_drop_mapped_pages(window);
    pool_drain(mark);
  }
}
