// What a round (group.h) all-reduces: all that ranks need to know of each other while they agree. It has one size for
// any number of ranks.
#ifndef DDP_COMM_SUMMARY_H
#define DDP_COMM_SUMMARY_H

#include <stdalign.h>
#include <stddef.h>

#include "comm/transport/transport.h"
#include "core/random.h"

enum { INLINE_BYTES = 256 };

// A merged summary has those that any rank's has.
enum {
  SUMMARY_CALLS_DIFFER = 1,
  SUMMARY_HAS_JOINED = 2,
  SUMMARY_RECORDS = 4,
  SUMMARY_WANTS_SHARES = 8,
  SUMMARY_LACKS_SHARED_STREAM = 16,
  SUMMARY_STREAM_DIFFERS = 32, // Shifted left by the generator.
};

// Of one rank, or of several. Only the used part of the payload is sent.
typedef struct Summary {
  uint64_t hash, digests[GENERATORS]; // The lowest rank's: of its signature, and of its random streams.
  int64_t total_share, least_share, largest_share;
  uint32_t own_draws_of_first;
  int32_t callers;
  int32_t ready_on_all, ready_on_callers; // Of the open sequence.
  uint32_t flags;
  int32_t payload_bytes;
  alignas(8) char payload[INLINE_BYTES];
} Summary;

static inline size_t summary_bytes(const Summary *summary) {
  return offsetof(Summary, payload) + (size_t)summary->payload_bytes;
}

// Adds the summary of higher ranks to `lower`. `carried` is this rank's transfer if that travels inline, or NULL. The
// payload means something only if all ranks turn out to make the same call, and a mean is left as the sum.
void summary_merge(Summary *lower, const Summary *higher, const Transfer *carried);

#endif
