// A tensor is a strided window on a storage, with a place in the autograd graph.
//
// The functions here only arrange memory: they run no kernel and record no history. Those that return a tensor
// return one that the pool owns. Dimensions count from 0 inside the engine, and from 1 in every message. The values
// of index tensors count from 1 everywhere.
#ifndef DDP_CORE_TENSOR_H
#define DDP_CORE_TENSOR_H

#include "core/dtype.h"
#include "core/partition.h"
#include "core/storage.h"

// A borrowed list of integers.
typedef struct Ints {
  const int64_t *at;
  int count;
} Ints;

#define INTS(...) ((Ints){(const int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)})
#define NO_INTS ((Ints){NULL, 0})

typedef struct ddp_tensor Tensor;

// A borrowed list of tensors.
typedef struct Tensors {
  Tensor *const *at;
  int count;
} Tensors;

#define TENSORS(...) ((Tensors){(Tensor *const[]){__VA_ARGS__}, sizeof((Tensor *[]){__VA_ARGS__}) / sizeof(Tensor *)})

// What a row-sparse tensor holds in place of memory: entry i adds values[i] to row rows[i] of zeros. It belongs to the
// tensor's storage, so aliases share it, and the storage's version and pending work cover it.
typedef struct SparseRows {
  Object object;
  Tensor *rows;   // Contiguous int64 {n}, from 1; never written to. Rows may repeat, and 0 marks a blank entry.
  Tensor *values; // Contiguous {n, ...}, with no history. A blank entry's mean nothing.
  bool is_merged; // See sparse_merge (ops/sparse/sparse.h).
} SparseRows;

// How a tensor is spread over the ranks (dispatch/placement/rules.h). `partition` is NULL for an ordinary tensor.
typedef struct Split {
  Partition *partition;
  int dim;
} Split;

// What an ordinary tensor was computed from, as far as the engine has seen.
enum {
  FROM_WHOLE_BATCH = 1, // A reduction of a split tensor, which every rank holds.
  FROM_OWN_ROWS = 2,    // A share, or a draw from the rank's own stream.
};

struct ddp_tensor {
  Object object;
  union {
    Array array; // What kernels are given.
    struct {
      ARRAY_FIELDS;
    };
  };
  int64_t numel;
  Device device;
  Storage *storage;
  Relocation relocation; // Of `data`, while the storage is deferred.
  SparseRows *sparse;    // NULL unless it is sparse; then `data` is NULL, and it is neither dense nor contiguous.
  uint64_t id;
  bool is_number;    // It stands for a plain number, which gives way in type promotion.
  bool is_parameter; // Made by nn.Parameter.
  uint8_t sources;   // FROM_WHOLE_BATCH and FROM_OWN_ROWS.
  Split split;       // Owned. Of a split tensor, all other fields describe this rank's share.

  // Autograd's part (autograd/graph.h). The tensor owns each pointer.
  bool requires_grad;
  bool is_unrecorded_view; // Made under no_grad, on the memory of a tensor that requires a gradient.
  bool has_own_gradient;   // Of a leaf: see Node.is_own.
  int output;              // Which output of `node` this is.
  struct Node *node;       // The step that made it; NULL for a leaf.
  Tensor *grad;            // Of a leaf.
  Tensor *base;            // Of a view: the tensor whose memory and history it shares.
  uint64_t rewrites;       // How often the history was replaced in place; for a view, its base's count when last seen.
  struct Hook *hooks;      // Of a leaf.
  Object *replica;         // The data-parallel wrapper's record of this parameter.
};

static inline Ints shape_of(const Tensor *tensor) { return (Ints){tensor->shape, tensor->ndim}; }
static inline Ints strides_of(const Tensor *tensor) { return (Ints){tensor->stride, tensor->ndim}; }

static inline bool is_split(const Tensor *tensor) { return tensor && tensor->split.partition; }

// Stores a reference to the partition, and releases the one that was there.
static inline void split_assign(Split *place, Split split) {
  ASSIGN(place->partition, split.partition);
  place->dim = split.dim;
}

// The size, and the whole description, that a script sees. The copy holds no references, and its data is the share's.
static inline int64_t whole_size(const Tensor *tensor, int dim) {
  return is_split(tensor) && dim == tensor->split.dim ? tensor->split.partition->size : tensor->shape[dim];
}
Tensor whole_description(const Tensor *tensor);

uint64_t tensor_last_id(void);

// Fails on a negative size, too many dimensions, or a product that overflows.
int64_t shape_numel(Ints shape);
bool ints_equal(Ints first, Ints second);

// For messages: "{2, 3}", and "float32 {2, 3}".
const char *ints_text(Ints list);
const char *tensor_text(const Tensor *tensor);

// Turns a dimension that may count from the end into 0..ndim-1, or fails. A scalar counts as one dimension.
int wrap_dim(int64_t dim, int ndim);

// Uninitialised and row-major.
Tensor *tensor_empty(Ints shape, DType dtype, Device device);

// Uninitialised and dense, with its dimensions in memory in the order of `model`'s, which has as many.
Tensor *tensor_empty_ordered(Ints shape, DType dtype, Device device, const Tensor *model);
Tensor *tensor_empty_like(const Tensor *model, DType dtype);

// As tensor_empty_ordered, or row-major if `model` is NULL, but without memory: its storage is to be deferred.
Tensor *tensor_without_memory(Ints shape, DType dtype, Device device, const Tensor *model);

// Uninitialised, of shape N, C, H, W, and N, H, W, C in memory.
Tensor *tensor_empty_channels_last(Ints shape, DType dtype, Device device);
Tensor *tensor_channels_last_without_memory(Ints shape, DType dtype, Device device);

// A plain number as a scalar on the host: int64, float64 or bool.
Tensor *tensor_integer(int64_t value);
Tensor *tensor_number(double value);
Tensor *tensor_boolean(bool value);

// A row-major tensor that starts `byte_offset` into a storage.
Tensor *tensor_over(Storage *storage, int64_t byte_offset, Ints shape, DType dtype);

// A sparse tensor that keeps `rows` and `values`, as SparseRows describes them. Nothing else may hold `values`.
Tensor *tensor_sparse(Ints shape, Tensor *rows, Tensor *values);

// Gives a sparse tensor and its aliases other entries, of the same dtype and device.
void tensor_set_entries(Tensor *sparse, Tensor *rows, Tensor *values);

// For whatever reads a tensor's memory without the dispatcher: fails with advice if it is sparse.
void tensor_refuse_sparse(const Tensor *tensor);

// Another window on the same storage, `offset` elements further on. The caller keeps it within bounds.
Tensor *tensor_window(const Tensor *source, Ints shape, Ints strides, int64_t offset);
Tensor *tensor_alias(const Tensor *source);

// Makes `tensor` a window like `source`, keeping its identity and history.
void tensor_rebind(Tensor *tensor, const Tensor *source);

bool tensor_is_contiguous(const Tensor *tensor);
bool tensor_is_channels_last(const Tensor *tensor);

// Whether the elements fill a range of memory, each once, in any order of dimensions.
bool tensor_is_dense(const Tensor *tensor);
bool tensor_same_layout(const Tensor *first, const Tensor *second);
bool tensor_repeats_elements(const Tensor *tensor);

// The innermost dimension whose stride is less than the `reach` of those inside it, so that elements may share memory,
// as with expand and unfold. Otherwise -1.
int tensor_overlapping_dim(const Tensor *tensor, int64_t *reach);
bool tensor_overlaps_itself(const Tensor *tensor);

// Finds the strides that give the same elements, in the same order, another shape. Returns false if none do.
bool tensor_view_strides(const Tensor *input, Ints shape, int64_t *strides);

// Whether the caller's reference is the only way to this dense tensor's memory.
bool tensor_is_exclusive(const Tensor *tensor);

// Call before writing to a tensor that others can see. It refuses one that cannot be written, waits for pending
// work, and counts the change.
void tensor_begin_change(Tensor *tensor);

// The same for a write that only makes ranks equal. One process would make none, so it outdates no linked copy.
void tensor_begin_sync(Tensor *tensor);

// The bytes from the start of a tensor's first element to the end of its last.
int64_t tensor_span_bytes(const Tensor *tensor);

// The first of a list of its storage's linked ranges that the tensor may reach, or NULL.
LinkedRange *tensor_range_among(const Tensor *tensor, LinkedRange *list);

// If set, tensor_begin_change shows it the tensor while that still has its old values.
extern void (*tensor_change_watcher)(Tensor *tensor);

#endif
