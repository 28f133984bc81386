#include "comm/transport/shared_memory.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "comm/transport/reduce.h"
#include "comm/transport/slices.h"
#include "core/object.h"
#include "kernels/cpu/prefetch.h"

enum { PIECE_BYTES = 256 << 10, SEGMENT_ALIGNMENT = 128 };

typedef struct RankSegment {
  alignas(SEGMENT_ALIGNMENT) _Atomic uint64_t steps;
  alignas(SEGMENT_ALIGNMENT) char buffers[2][PIECE_BYTES];
} RankSegment;

typedef enum Stage { STAGE_START, STAGE_WRITTEN, STAGE_REDUCED } Stage;

typedef struct SharedTransport {
  Transport transport;
  int rank, size;
  RankSegment *segments;
  const void **sources;
  void **results;
  Stage stage;
  int buffer;
  bool is_swapped; // See slot_of.
  uint64_t steps;
  int64_t finished_bytes; // Of the current transfer, if it has no parts.
  Slices slices;
} SharedTransport;

static char *buffer_of(const SharedTransport *self, int rank) { return self->segments[rank].buffers[self->buffer]; }

static Progress count_step(SharedTransport *self, Stage stage) {
  self->stage = stage;
  atomic_store_explicit(&self->segments[self->rank].steps, ++self->steps, memory_order_release);
  return PROGRESS_MOVED;
}

static bool all_have_caught_up(const SharedTransport *self) {
  for (int rank = 0; rank < self->size; rank++) {
    if (atomic_load_explicit(&self->segments[rank].steps, memory_order_acquire) < self->steps) {
      return false;
    }
  }
  return true;
}

// Unlike memcpy, it takes the lines that it reads away from the other cores.
VECTORISED static void move_lines(char *restrict to, const char *restrict from, int64_t bytes) {
  int64_t done = 0;
  for (; done + CACHE_LINE_BYTES <= bytes; done += CACHE_LINE_BYTES) {
    prefetch_to_write(from + done);
    prefetch_to_write(to + done);
    memcpy(to + done, from + done, CACHE_LINE_BYTES);
  }
  if (done < bytes) {
    memcpy(to + done, from + done, (size_t)(bytes - done));
  }
}

static void move_all_but(Span kept, char *to, const char *from, int64_t bytes) {
  int64_t end = kept.offset + kept.bytes;
  move_lines(to, from, kept.offset);
  move_lines(to + end, from + end, bytes - end);
}

static Progress end_piece(SharedTransport *self, bool is_last) {
  self->stage = STAGE_START;
  self->buffer = 1 - self->buffer;
  return is_last ? PROGRESS_FINISHED : PROGRESS_MOVED;
}

static Progress advance_whole(SharedTransport *self, const Transfer *transfer) {
  int64_t left = transfer_bytes(transfer) - self->finished_bytes;
  int64_t bytes = left < PIECE_BYTES ? left : PIECE_BYTES;
  const char *source = (const char *)transfer->source + self->finished_bytes;
  char *destination = (char *)transfer->destination + self->finished_bytes;
  bool is_broadcast = transfer->op == REDUCE_OP_BROADCAST;
  bool is_scattered = !is_broadcast && bytes > SMALL_PIECE_BYTES;
  Span own = is_scattered ? even_share(bytes, self->rank, self->size) : (Span){0, bytes};

  if (self->stage == STAGE_START) {
    if (is_scattered) {
      move_all_but(own, buffer_of(self, self->rank), source, bytes);
    } else if (!is_broadcast || self->rank == transfer->root) {
      memcpy(buffer_of(self, self->rank), source, (size_t)bytes);
    }
    return count_step(self, STAGE_WRITTEN);
  }
  if (self->stage == STAGE_WRITTEN) {
    for (int rank = 0; rank < self->size; rank++) {
      self->sources[rank] = (rank == self->rank ? source : buffer_of(self, rank)) + own.offset;
      self->results[rank] = (rank == self->rank ? destination : buffer_of(self, rank)) + own.offset;
    }
    if (is_scattered) {
      reduce_shared_sources(transfer, self->results, self->size, self->sources, self->size, own.bytes);
      return count_step(self, STAGE_REDUCED);
    }
    reduce_sources(transfer, destination, self->sources, self->size, bytes);
  } else {
    move_all_but(own, destination, buffer_of(self, self->rank), bytes);
  }
  self->finished_bytes = bytes == left ? 0 : self->finished_bytes + bytes;
  return end_piece(self, bytes == left);
}

// ---- Parts ----

static int64_t room_for_each(const SharedTransport *self, const Transfer *transfer) {
  return transfer->op == REDUCE_OP_GATHER ? PIECE_BYTES
                                          : PIECE_BYTES / CACHE_LINE_BYTES / self->size * CACHE_LINE_BYTES;
}

// Whether each slice has one reader.
static bool is_pairwise(const SharedTransport *self, const Transfer *transfer) {
  return transfer->op != REDUCE_OP_GATHER || self->size == 2;
}

// Moving a line between cores costs more than the copies. So a pair of ranks swap their slots after each piece: each
// writes to the lines that it has just read, and every move carries data.
static char *slot_of(const SharedTransport *self, const Transfer *transfer, int writer, int reader) {
  int owner = self->is_swapped ? reader : writer, other = self->is_swapped ? writer : reader;
  return buffer_of(self, owner) + (transfer->op == REDUCE_OP_GATHER ? 0 : other * room_for_each(self, transfer));
}

static void write_slices(SharedTransport *self, const Transfer *transfer) {
  int64_t room = room_for_each(self, transfer);
  const char *source = transfer->source;
  slices_cut_next(&self->slices, transfer, room);
  const Span *sent = self->slices.sent;
  if (transfer->op == REDUCE_OP_GATHER) {
    char *slot = slot_of(self, transfer, self->rank, (self->rank + 1) % self->size);
    move_lines(slot, source + sent[0].offset, self->size > 1 ? sent[0].bytes : 0);
    return;
  }
  for (int peer = 0; peer < self->size; peer++) {
    move_lines(slot_of(self, transfer, self->rank, peer), source + sent[peer].offset,
               peer != self->rank ? sent[peer].bytes : 0);
  }
}

static void read_slices(SharedTransport *self, const Transfer *transfer) {
  const Span *received = self->slices.received;
  for (int peer = 0; peer < self->size; peer++) {
    self->sources[peer] = slot_of(self, transfer, peer, self->rank);
  }
  self->sources[self->rank] = (const char *)transfer->source + self->slices.sent[self->rank].offset;
  if (transfer->scatters) {
    void *result = (char *)transfer->destination + received[0].offset;
    reduce_shared_sources(transfer, &result, 1, self->sources, self->size, received[0].bytes);
    return;
  }
  for (int peer = 0; peer < self->size; peer++) {
    char *result = (char *)transfer->destination + received[peer].offset;
    if (peer != self->rank && is_pairwise(self, transfer)) {
      move_lines(result, self->sources[peer], received[peer].bytes);
    } else {
      copy_unless_there(result, self->sources[peer], received[peer].bytes);
    }
  }
}

static Progress advance_parts(SharedTransport *self, const Transfer *transfer) {
  if (self->stage == STAGE_START) {
    write_slices(self, transfer);
    return count_step(self, STAGE_WRITTEN);
  }
  read_slices(self, transfer);
  if (is_pairwise(self, transfer) && !self->slices.are_last) {
    self->is_swapped = !self->is_swapped;
    self->stage = STAGE_START;
    return PROGRESS_MOVED;
  }
  self->is_swapped = false;
  return end_piece(self, self->slices.are_last);
}

static Progress advance(Transport *transport, Transfer *transfer) {
  SharedTransport *self = (SharedTransport *)transport;
  if (self->stage != STAGE_START && !all_have_caught_up(self)) {
    return PROGRESS_STALLED;
  }
  return transfer_has_parts(transfer) ? advance_parts(self, transfer) : advance_whole(self, transfer);
}

static void destroy(Transport *transport) {
  SharedTransport *self = (SharedTransport *)transport;
  slices_free(&self->slices);
  free((void *)self->sources);
  free((void *)self->results);
  free(self);
}

size_t shared_memory_bytes_per_rank(void) { return sizeof(RankSegment); }

Transport *transport_over_shared_memory(void *memory, int rank, int ranks) {
  SharedTransport *self = checked_calloc(1, sizeof *self);
  self->transport =
      (Transport){.name = "shared memory", .keeps_a_core_busy = true, .advance = advance, .destroy = destroy};
  self->segments = memory;
  self->rank = rank;
  self->size = ranks;
  self->slices = slices_new(rank, ranks);
  self->sources = (const void **)checked_calloc((size_t)ranks, sizeof(void *));
  self->results = (void **)checked_calloc((size_t)ranks, sizeof(void *));
  return &self->transport;
}
