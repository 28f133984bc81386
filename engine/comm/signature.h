// What ranks tell each other in a round (group.h), and the report when they disagree.
#ifndef DDP_COMM_SIGNATURE_H
#define DDP_COMM_SIGNATURE_H

#include <stdalign.h>

#include "comm/transport.h"
#include "core/tensor.h"

enum { NAME_BYTES = 32, SITE_BYTES = 96, INLINE_BYTES = 256 };

// All of a call that must be the same on every rank. It has no padding, and is compared as bytes.
typedef struct Signature {
  char name[NAME_BYTES]; // As the user knows it: "all_reduce(sum)", "backward".
  uint64_t origin;       // For the backward of a collective, the number of its forward call; otherwise 0.
  int64_t shape[MAX_DIMS];
  int64_t bytes;
  int32_t root;
  uint8_t has_tensor; // Whether the user gave a tensor, which the other fields describe.
  uint8_t dtype;
  uint8_t ndim;
  uint8_t on_gpu;
} Signature;

// Only the used part of the payload is sent.
typedef struct Message {
  int32_t ready; // Of the open series.
  int32_t is_calling;
  Signature signature;
  char site[SITE_BYTES];
  alignas(8) char payload[INLINE_BYTES];
} Message;

// `tensor` may be NULL.
Signature signature_of(const char *name, const Tensor *tensor);

// Keeps the end of a site that is too long.
void message_set_site(Message *message, const char *site);

// Lists ranks as "rank 2" or "ranks 0, 3-5", in text that the pool owns.
const char *ranks_text(const bool *is_listed, int ranks);

// Shows each rank's call and script line, in text that the pool owns.
const char *mismatch_report(uint64_t number, const Message *messages, int ranks);

#endif
