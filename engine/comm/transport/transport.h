// How payloads move, once the ranks have agreed on them.
//
// A transport sees the same transfers in the same order on every rank, one at a time, and leaves the same bits on
// all. Within one host, ranks are added in their order. Elsewhere the order is MPI's or NCCL's, so it depends on the
// layout and on how data is cut into transfers, but is the same in every run.
#ifndef DDP_COMM_TRANSPORT_TRANSPORT_H
#define DDP_COMM_TRANSPORT_TRANSPORT_H

#include <mpi.h>

#include "core/device.h"
#include "ddp.h"
#include "kernels/array.h"

typedef enum ReduceOp {
  REDUCE_OP_SUM = DDP_SUM,
  REDUCE_OP_MEAN = DDP_MEAN, // Of real numbers.
  REDUCE_OP_MAX = DDP_MAX,
  REDUCE_OP_MIN = DDP_MIN,
  REDUCE_OP_BITWISE_OR, // Bitwise or, of bytes on the host.
  REDUCE_OP_BROADCAST,  // The root's data alone: a broadcast.
  REDUCE_OP_GATHER,     // Each rank's part, one after the other.
  REDUCE_OP_ALL_TO_ALL, // One part of each rank's source for each rank.
} ReduceOp;

typedef enum Progress { PROGRESS_IDLE, PROGRESS_STALLED, PROGRESS_MOVED, PROGRESS_FINISHED } Progress;

typedef struct Transport Transport;

// As a root: the lowest rank that has not joined. The group fills it in, so a transport never sees it.
enum { ROOT_FIRST_ACTIVE = -2 };

// destination = op(all ranks' sources). The two are dense, and either the same or apart. In a broadcast only the root's
// source is read.
//
// A gather and a reduce-scatter have the *whole* on one side, and this rank's *part* of it on the other. The part may
// be a window on its own place in the whole. An all-to-all has parts on both sides, which must be apart.
typedef struct Transfer {
  Transport *transport;
  const void *source;
  void *destination;
  int64_t count; // Of the whole; in an all-to-all, of what goes to other ranks. A transport sees no empty transfer.
  DType dtype;
  ReduceOp op;
  bool scatters;    // A reduce-scatter: the destination takes only this rank's part of the reduction.
  int root;         // Within the group.
  int contributors; // What a mean divides the sum by: joined ranks send zeros, and do not count.

  // For each rank, the count of its part, which may be 0. They lie one after the other.
  const int64_t *parts;
  const int64_t *received_parts; // Of an all-to-all's destination.
  int64_t longest_part;          // Of an all-to-all, between any two ranks. The group fills it in.

  void *marker; // For the transport, between its `prepare` and `conclude`.
} Transfer;

struct Transport {
  const char *name;       // For users.
  bool keeps_a_core_busy; // All its time is work, so beside other work on the same core it saves none.

  // Works on the transfer without blocking or failing, on any thread, and is called until it says FINISHED. On a
  // device with streams that means "launched".
  Progress (*advance)(Transport *self, Transfer *transfer);

  // For a device with streams, otherwise NULL; both run on the main thread. `prepare` marks the point at which the
  // source is computed. `conclude` makes later kernels wait for the transfer, or only drops the mark if it never ran.
  void (*prepare)(Transport *self, Transfer *transfer);
  void (*conclude)(Transport *self, Transfer *transfer);

  void (*destroy)(Transport *self);
};

// A channel has the second if its lower rank sends, and the third otherwise.
enum { TAG_ROUND, TAG_SEND_UP, TAG_SEND_DOWN };

static inline int64_t transfer_bytes(const Transfer *transfer) { return transfer->count * dtype_size(transfer->dtype); }

static inline bool transfer_has_parts(const Transfer *transfer) {
  return transfer->scatters || transfer->op == REDUCE_OP_GATHER || transfer->op == REDUCE_OP_ALL_TO_ALL;
}

// The answer is the same on all ranks.
static inline bool transfer_is_empty(const Transfer *transfer) {
  return (transfer->op == REDUCE_OP_ALL_TO_ALL ? transfer->longest_part : transfer->count) == 0;
}

static inline void transfer_prepare(Transfer *transfer) {
  if (transfer->transport && transfer->transport->prepare) {
    transfer->transport->prepare(transfer->transport, transfer);
  }
}

static inline void transfer_conclude(Transfer *transfer) {
  if (transfer->marker) {
    transfer->transport->conclude(transfer->transport, transfer);
    transfer->marker = NULL;
  }
}

#endif
