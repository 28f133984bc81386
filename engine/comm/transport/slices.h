// Cuts a transfer with parts into steps that fit a buffer. A step takes the next *slice* of every part at once, so all
// ranks have work in it.
#ifndef DDP_COMM_TRANSPORT_SLICES_H
#define DDP_COMM_TRANSPORT_SLICES_H

#include <string.h>

#include "comm/transport/reduce.h"

typedef struct Slices {
  int rank, ranks;
  // For each rank, what goes to it from the source, and where its data belongs in the destination. A gather sends all
  // the same slice, and a reduce-scatter reduces all into the same.
  Span *sent, *received;
  bool are_last;
  int64_t next; // Bytes into each part.
} Slices;

Slices slices_new(int rank, int ranks);
void slices_free(Slices *slices);

// `most_bytes` is a multiple of the element's size. After a transfer's last slices it starts on the next transfer.
void slices_cut_next(Slices *slices, const Transfer *transfer, int64_t most_bytes);

// An empty tensor has no address, which memcpy does not allow.
static inline void copy_unless_there(void *to, const void *from, int64_t bytes) {
  if (bytes > 0 && to != from) {
    memcpy(to, from, (size_t)bytes);
  }
}

#endif
