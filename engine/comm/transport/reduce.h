// The arithmetic of transfers on the host, and how they are cut up.
//
// A transfer moves in *pieces* that fit the cache, so its size has no limit. A piece is *scattered*: each rank reduces
// one share of it, and the results are gathered. Where that second step costs more than it saves, every rank reduces
// the whole piece.
#ifndef DDP_COMM_TRANSPORT_REDUCE_H
#define DDP_COMM_TRANSPORT_REDUCE_H

#include "comm/transport/transport.h"

enum { SMALL_PIECE_BYTES = 8192 };

typedef struct Span {
  int64_t offset, bytes;
} Span;

static inline bool piece_is_scattered(int64_t bytes, int ranks) { return ranks > 2 && bytes > SMALL_PIECE_BYTES; }

// One of `ranks` parts of a piece, in whole cache lines. No share is larger than rank 0's.
Span even_share(int64_t bytes, int rank, int ranks);

// The part of a piece that `rank` reduces: its even share, or the whole of one that is not scattered.
Span piece_share(int64_t bytes, int rank, int ranks);

// Reduces `bytes` from each rank's source, in rank order, as the transfer says. The result may be one of them.
void reduce_sources(const Transfer *transfer, void *result, const void *const *sources, int ranks, int64_t bytes);

// The same for sources in shared memory, whose cache lines it takes away from the other cores. Each of the results is
// either a source or apart from all.
void reduce_shared_sources(const Transfer *transfer, void *const *results, int result_count, const void *const *sources,
                           int ranks, int64_t bytes);

#endif
