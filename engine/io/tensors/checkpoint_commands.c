// The commands that move a checkpoint's tensors between rank 0 and the others, a piece at a time.
#include <inttypes.h>
#include <xxhash.h>

#include "comm/job.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/shares.h"
#include "io/tensors/lockstep.h"
#include "io/tensors/pieces.h"

// ---- Digests ----

static void free_state(void *state) { XXH3_freeState(state); }
static void add_bytes(void *state, const void *data, size_t bytes) { XXH3_128bits_update(state, data, bytes); }

typedef struct Hashing {
  Tensor *tensor;
  XXH3_state_t *state;
} Hashing;

static void hash_pieces(void *context) {
  const Hashing *hashing = context;
  pieces_read(hashing->tensor, add_bytes, hashing->state);
}

static Tensor *content_digest_command(Call *call) {
  Hashing hashing = {ARG(0), XXH3_createState()};
  REQUIRE(hashing.state, "out of memory for a digest");
  pool_defer(free_state, hashing.state);
  XXH3_128bits_reset(hashing.state);
  modes.subject = intern(call->args[1].text);
  if (is_split(ARG(0))) {
    before_split_collective();
    lockstep_run(hash_pieces, &hashing);
  } else {
    hash_pieces(&hashing);
  }
  XXH128_hash_t hash = XXH3_128bits_digest(hashing.state);
  add_result(call, VALUE(pool_format("%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64)));
  return NULL;
}

COMMAND(content_digest, "Tensor input, Text name",
        "The 128-bit XXH3 hash of a tensor's elements in row-major order. Of a split tensor it is a collective.",
        content_digest_command);

// ---- To rank 0 ----

static Tensor *held_by_rank_command(Call *call) {
  PartitionBuilder builder = {.rank = job_world()->rank};
  partition_add_run(&builder, (int)call->args[1].integer, call->args[2].integer);
  Partition *partition = partition_finish(&builder, 1);
  partition->label.name = "a rank's own tensor";
  REQUIRE(ARG(0)->ndim > 0 && ARG(0)->shape[0] == partition->share, "share must have %" PRId64 " rows on this rank",
          partition->share);
  return mark_split(tensor_alias(ARG(0)), (Split){partition, 0});
}

COMMAND(held_by_rank, "Tensor share, Int rank, Int rows",
        "For saving: a shard of which one rank holds all rows. It sends nothing.", held_by_rank_command);

// ---- From rank 0 ----

static Tensor *split_like_command(Call *call) {
  Split split = {ARG(2)->split.partition, wrap_dim(call->args[1].integer, ARG(0)->ndim)};
  REQUIRE(!is_split(ARG(0)) && split.partition && ARG(0)->shape[split.dim] == split.partition->size,
          "whole must have as many positions as like is split over");
  return cut_share(ARG(0), split);
}

COMMAND(split_like, "Tensor whole, Dim dim, Tensor like",
        "A view of this rank's positions, split as another tensor is, and a shard if that is one.", split_like_command);

enum { FORM, SOURCES, DIVISOR, TARGETS };

static Tensor *piece_of_sources(Tensors sources, int64_t divisor, const Piece *piece) {
  if (divisor == 1) {
    return piece_window(sources.at[0], piece);
  }
  Tensor *sum = new_zeros((Ints){piece->shape, piece->ndim}, DTYPE_FLOAT64, DEVICE_CPU);
  size_t mark = pool_mark();
  for (int i = 0; i < sources.count; i++) {
    OP(add_, sum, as_dtype(piece_window(sources.at[i], piece), DTYPE_FLOAT64));
    pool_drain(mark);
  }
  return OP(div_, sum, divisor);
}

static void require_shape(const Tensor *form, Tensors tensors) {
  for (int i = 0; i < tensors.count; i++) {
    Tensor whole = whole_description(tensors.at[i]);
    REQUIRE(ints_equal(shape_of(&whole), shape_of(form)), "a tensor of shape %s was saved with shape %s",
            ints_text(shape_of(&whole)), ints_text(shape_of(form)));
  }
}

static void receive_in_lockstep(void *context) {
  Call *call = context;
  Tensors sources = tensors_in(&call->args[SOURCES]), targets = tensors_in(&call->args[TARGETS]);
  bool is_root = job_world()->rank == 0;
  REQUIRE(!is_root || sources.count > 0, "rank 0 has no tensor to send");
  require_shape(ARG(FORM), sources);
  require_shape(ARG(FORM), targets);
  for (int i = 0; i < targets.count; i++) {
    tensor_begin_change(targets.at[i]);
  }
  size_t mark = pool_mark();
  for (Piece piece = piece_first(ARG(FORM)); !piece.is_past_end; piece_advance(&piece)) {
    Tensor *values = tensor_empty((Ints){piece.shape, piece.ndim}, ARG(FORM)->dtype, DEVICE_CPU);
    if (is_root) {
      run_copy(values, piece_of_sources(sources, call->args[DIVISOR].integer, &piece));
      storage_wait(values->storage);
    }
    lockstep_broadcast(values->data, (size_t)(values->numel * dtype_size(values->dtype)), 0);
    for (int i = 0; i < targets.count; i++) {
      Tensor *window = piece_window(targets.at[i], &piece);
      run_copy(window, is_split(window) ? cut_share(values, window->split) : values);
    }
    pool_drain(mark);
  }
}

static Tensor *receive_saved_command(Call *call) {
  modes.subject = "load";
  modes.grad_enabled = false;
  lockstep_run(receive_in_lockstep, call);
  return NULL;
}

COMMAND(receive_saved, "Tensor form, Tensors? sources, Int divisor, Tensors? targets",
        "A collective that fills each rank's targets, of any dtype, device and split, with the sum of rank 0's sources "
        "over the divisor. `form` has their shape and dtype.",
        receive_saved_command);
