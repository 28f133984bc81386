// How payloads move, once the ranks have agreed on them.
//
// A transport sees the same transfers in the same order on every rank, one at a time, and leaves the same bits on
// all. The host's transports reduce in rank order, so their results do not depend on how data is cut into transfers
// or on which of them runs.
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
} ReduceOp;

typedef enum Progress { PROGRESS_IDLE, PROGRESS_STALLED, PROGRESS_MOVED, PROGRESS_FINISHED } Progress;

typedef struct Transport Transport;

// As a root: the lowest rank that has not joined. The group fills it in, so a transport never sees it.
enum { ROOT_FIRST_ACTIVE = -2 };

// destination = op(all ranks' sources). The two are dense, and either the same or apart. In a broadcast
// only the root's source is read; in a gather the source holds this rank's part alone.
typedef struct Transfer {
  Transport *transport;
  const void *source;
  void *destination;
  int64_t count; // Of the destination. A transport never sees 0.
  DType dtype;
  ReduceOp op;
  int root;             // Within the group.
  int contributors;     // What a mean divides the sum by: joined ranks send zeros, and do not count.
  const int64_t *parts; // Of a gather: each rank's count, which may be 0.
  int next_part;        // For the transport; 0 at first.
  void *marker;         // For the transport, between its `prepare` and `conclude`.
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

// Advances a gather as one broadcast for each part, and any other transfer as it is.
Progress transport_advance_in_parts(Transport *self, Transfer *transfer, int ranks,
                                    Progress (*advance)(Transport *self, Transfer *transfer));

enum { TAG_ROUND, TAG_PAYLOAD, TAG_FIRST_RELAY = 16 };

static inline int64_t transfer_bytes(const Transfer *transfer) { return transfer->count * dtype_size(transfer->dtype); }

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
