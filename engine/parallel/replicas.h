// The tensors that a group keeps equal on its ranks: the parameters and buffers of all its wrapped models.
//
// Ranks wrap the same tensors in the same order, so a position in the list means the same on all. Lua collects a
// model at another time on each rank, so a place outlives its tensor until a census finds it gone everywhere.
#ifndef DDP_PARALLEL_REPLICAS_H
#define DDP_PARALLEL_REPLICAS_H

#include "comm/group.h"

typedef struct Replica {
  Object object;  // The list holds one reference, and the tensor the other.
  Tensor *tensor; // Not owned: use replica_tensor.
  const char *name;
  ddp_replica_role role;
  int64_t bucket_bytes;

  // How the tensor travels, as of the last census: its shape and dtype, dense in its own order of dimensions.
  Array form;
  Device device;

  bool is_reached;   // By the backward that is running on this rank.
  bool is_unreduced; // A gradient that it holds may be this rank's alone.
  bool must_travel;  // On all ranks, by the last census.
  int passenger;     // Its place in the latest reduction, or -1.

  // Of a buffer: its memory when it was last equal on all ranks.
  const void *synced_data;
  uint64_t synced_version;
} Replica;

typedef struct Replicas {
  Object object;
  Group *group;
  Replica **at;
  int count, capacity;
  bool is_reducing;
  Object *abandoned; // Owned. A reduction that failed here, and that the group may still be reading.
} Replicas;

Replicas *replicas_of(Group *group);

// Gives `tensor` rank 0's value, and the last place in the list. All ranks call it.
void replicas_add(Replicas *replicas, Tensor *tensor, const char *name, ddp_replica_role role, int64_t bucket_bytes);

// One collective in which ranks unite what they have to send, and set `must_travel`. It fails on all ranks if such a
// tensor has another form on one of them. Returns the call's number.
uint64_t replicas_take_census(Replicas *replicas);

// NULL once this rank has freed the tensor, or has wrapped it anew.
static inline Tensor *replica_tensor(const Replica *replica) {
  return replica->object.references > 1 ? replica->tensor : NULL;
}

void replica_mark_synced(Replica *replica);

#endif
