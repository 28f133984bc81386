// The tensors that a group keeps equal on its ranks: the parameters and buffers of all its wrapped models.
//
// Ranks wrap the same tensors in the same order, so a position in the list means the same on all. Lua collects a
// model at another time on each rank, so a place outlives its tensor until a negotiation finds it gone everywhere.
//
// A replica lives as long as its *key* points to it. A parameter is its own key. A buffer may be replaced in every
// forward, so its key is a tensor that stands for its name.
#ifndef DDP_DISTRIBUTED_REPLICAS_H
#define DDP_DISTRIBUTED_REPLICAS_H

#include "comm/group.h"
#include "distributed/digest.h"

typedef enum ReplicaKind {
  REPLICA_PARAMETER,
  REPLICA_MEAN_BUFFER,
  REPLICA_BROADCAST_BUFFER,
  REPLICA_CHECKED_BUFFER, // It never travels: all ranks must change it alike.
} ReplicaKind;

// What of a parameter is split over the ranks (sharding/); each level adds to the one before.
typedef enum ShardLevel { SHARD_NOTHING, SHARD_OPTIMIZER, SHARD_GRADIENTS, SHARD_PARAMETERS } ShardLevel;

// Those of the wrapper that gave the tensor last.
typedef struct WrapperOptions {
  int64_t model; // Tells this process's wrappers apart.
  int64_t bucket_bytes;
  DType gradient_dtype; // The widest that a gradient travels in.
  bool checks_replicas;
  ShardLevel shard;
} WrapperOptions;

// Tells whether a tensor has changed since.
typedef struct VersionStamp {
  const void *data;
  uint64_t version;
} VersionStamp;

typedef struct Replicas Replicas;

typedef struct Replica {
  Object object;  // The list holds one reference, and the key the other.
  Tensor *tensor; // Owned if it is a buffer. Use replica_tensor.
  Replicas *list; // NULL once it has been taken off.
  const char *name;
  ReplicaKind kind;
  WrapperOptions options;
  uint64_t serial;  // The same on all ranks; it grows along the list.
  int64_t *holders; // The wrapped models that have it.
  int holder_count;

  // How the tensor travels, as of the last negotiation: its shape and dtype, dense in its own order of dimensions.
  Array form;
  Device device;
  Split split; // Owned. That of its shards, if it has any. `form` is the whole's.

  // What this rank knows.
  bool is_reached;          // By the backward that is running.
  bool gets_sparse;         // That backward gives it a sparse gradient.
  bool gets_graph;          // It gives it one with a graph.
  bool is_unreduced;        // A backward has added to its gradient since the last reduction.
  bool holds_part;          // While it is unreduced: some of it is this rank's part of a global batch's gradient.
  uint64_t reduced_id;      // Of the gradient that the last reduction left.
  uint64_t reduced_version; // Of that gradient's storage, when it was last known to be the same on all ranks.
  uint64_t lent_version;    // Of its gradient, when a sharded update began.
  bool expects_clipping;    // All ranks have agreed on a clipping since.
  bool is_changed;          // Other than by a step of all ranks, since it was last found or made equal.
  bool expects_step;        // All ranks have agreed on a step since `seen`.
  VersionStamp seen, before_reset;

  // What all ranks know, by the last negotiation.
  bool is_sent, may_be_sparse, must_be_checked, is_everywhere;
  bool scatters_early, scatters_late; // See sharding/gradients.h.
  bool awaits_sync;                   // Ranks changed its shard differently, and it took rank 0's change.
  int entry;                          // Its place in the latest reduction, or -1.
} Replica;

struct Replicas {
  Object object;
  Group *group;
  Replica **at;
  int count, capacity;
  bool is_reducing;
  bool lacks_spare_core;    // Some rank does, by the last negotiation.
  bool buffer_forms_differ; // In a checked buffer, by the same.
  Object *abandoned;        // Owned. A reduction that failed here, and that the group may still be reading.
  Object *check;            // Owned. The replica check's state (replica_check.h).
  Object *unsynced_losses;  // Owned. The losses behind gradients that no_sync left (loss_weights.h).
  GpuDigest *digest;        // Owned. For the digests that the host waits for.

  // While this rank is out of data (join.h).
  Object *zero_buckets; // Owned.
  int64_t missed_calls;
  bool has_missed_reduction;
};

Replicas *replicas_of(Group *group);

enum { KEEPS_OWN_VALUE = ROOT_FIRST_ACTIVE - 1 };

// Gives `tensor` the root's value, and the last place in the list. All active ranks call it. With KEEPS_OWN_VALUE for
// a root, it counts as changed instead, so that the replica check compares it.
void replicas_add(Replicas *replicas, Tensor *key, Tensor *tensor, const char *name, ReplicaKind kind,
                  WrapperOptions options, int root);

// Forgets that a model has it.
void replica_remove_holder(Replica *replica, int64_t model);

// Takes a replica off its list, whose entry the caller overwrites.
void replica_drop(Replica *replica);

// NULL once this rank has freed the key, or has wrapped it anew.
static inline Tensor *replica_tensor(const Replica *replica) {
  return replica->object.references > 1 ? replica->tensor : NULL;
}

// NULL unless `key` is on a list.
static inline Replica *replica_of(const Tensor *key) {
  Replica *replica = (Replica *)key->replica;
  return replica && replica->list ? replica : NULL;
}

// NULL unless it is a wrapped parameter.
static inline Replica *parameter_replica(const Tensor *leaf) {
  Replica *replica = replica_of(leaf);
  return replica && replica->kind == REPLICA_PARAMETER ? replica : NULL;
}

// The world's live parameter whose shards have this id (core/shard.h), if it is one itself. Otherwise NULL.
Replica *replica_of_shard_id(uint64_t id);

static inline bool replica_is_sent_buffer(const Replica *replica) {
  return replica->kind == REPLICA_MEAN_BUFFER || replica->kind == REPLICA_BROADCAST_BUFFER;
}

static inline bool replica_scatters(const Replica *replica) {
  return replica->options.shard >= SHARD_GRADIENTS && replica->split.partition;
}

// The dimension along which a tensor of several elements is sharded.
int outermost_dim(const Tensor *tensor);

static inline VersionStamp stamp_of(const Tensor *tensor) {
  return (VersionStamp){tensor->data, tensor->storage->version};
}
static inline bool stamp_is_current(VersionStamp stamp, const Tensor *tensor) {
  return stamp.data == tensor->data && stamp.version == tensor->storage->version;
}

// These need the tensor to be alive. The first two bring `form`, `split` and `is_changed` up to date.
void replica_note_form(Replica *replica);
void replica_note_change(Replica *replica);
void replica_mark_equal(Replica *replica);

// Whether it holds a gradient that may be this rank's alone: one that backward added to, or that the user assigned.
bool replica_holds_unreduced(const Replica *replica);

// Notes that a live parameter's gradient, if it has one, is the same on all ranks.
void replica_mark_reduced(Replica *replica);

// A broadcast into any dense tensor. `root` is a rank within the group, or ROOT_FIRST_ACTIVE.
void broadcast_tensor(Group *group, const char *call_name, Tensor *tensor, int root);

// The same for a replica, which may be gone on ranks other than the root.
void replica_broadcast(Replica *replica, const char *call_name, int root);

// The models that are inside no_sync. One of them is enough to pause a replica that models share.
void set_paused_models(Ints models);
bool replica_is_paused(const Replica *replica);

#endif
