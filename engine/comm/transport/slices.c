#include "comm/transport/slices.h"

#include <stdlib.h>

#include "core/object.h"

Slices slices_new(int rank, int ranks) {
  Span *spans = checked_calloc(2 * (size_t)ranks, sizeof(Span));
  return (Slices){.rank = rank, .ranks = ranks, .sent = spans, .received = spans + ranks};
}

void slices_free(Slices *slices) { free(slices->sent); }

static Span slice_of(Span part, Span wanted) {
  int64_t start = wanted.offset < part.bytes ? wanted.offset : part.bytes, rest = part.bytes - start;
  return (Span){part.offset + start, rest < wanted.bytes ? rest : wanted.bytes};
}

// Returns the bytes of the longest part.
static int64_t slice_whole(Span *spans, int ranks, const int64_t *parts, int64_t size, Span wanted) {
  int64_t offset = 0, longest = 0;
  for (int rank = 0; rank < ranks; rank++) {
    int64_t bytes = parts[rank] * size;
    spans[rank] = slice_of((Span){offset, bytes}, wanted);
    offset += bytes;
    longest = bytes > longest ? bytes : longest;
  }
  return longest;
}

void slices_cut_next(Slices *slices, const Transfer *transfer, int64_t most_bytes) {
  int64_t size = dtype_size(transfer->dtype);
  Span wanted = {slices->next, most_bytes};
  bool is_gather = transfer->op == REDUCE_OP_GATHER;
  Span *of_whole = is_gather ? slices->received : slices->sent, *of_other = is_gather ? slices->sent : slices->received;
  int64_t longest = slice_whole(of_whole, slices->ranks, transfer->parts, size, wanted);
  if (transfer->op == REDUCE_OP_ALL_TO_ALL) {
    slice_whole(of_other, slices->ranks, transfer->received_parts, size, wanted);
    longest = transfer->longest_part * size;
  } else {
    for (int rank = 0; rank < slices->ranks; rank++) {
      of_other[rank] = slice_of((Span){0, transfer->parts[slices->rank] * size}, wanted);
    }
  }
  slices->are_last = slices->next + most_bytes >= longest;
  slices->next = slices->are_last ? 0 : slices->next + most_bytes;
}
