#include "comm/transport/shared_memory.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "comm/transport/reduce.h"
#include "comm/transport/shared_mapping.h"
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
  uint64_t steps;
  int64_t finished_bytes; // Of the current transfer.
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
  memcpy(to + done, from + done, (size_t)(bytes - done));
}

static void move_all_but(Span kept, char *to, const char *from, int64_t bytes) {
  int64_t end = kept.offset + kept.bytes;
  move_lines(to, from, kept.offset);
  move_lines(to + end, from + end, bytes - end);
}

static Progress advance_whole(Transport *transport, Transfer *transfer) {
  SharedTransport *self = (SharedTransport *)transport;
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
  if (!all_have_caught_up(self)) {
    return PROGRESS_STALLED;
  }
  if (self->stage == STAGE_WRITTEN) {
    for (int rank = 0; rank < self->size; rank++) {
      self->sources[rank] = (rank == self->rank ? source : buffer_of(self, rank)) + own.offset;
      self->results[rank] = (rank == self->rank ? destination : buffer_of(self, rank)) + own.offset;
    }
    if (is_scattered) {
      reduce_sources_for_all(transfer, self->results, self->sources, self->size, own.bytes);
      return count_step(self, STAGE_REDUCED);
    }
    reduce_sources(transfer, destination, self->sources, self->size, bytes);
  } else {
    move_all_but(own, destination, buffer_of(self, self->rank), bytes);
  }
  self->stage = STAGE_START;
  self->buffer = 1 - self->buffer;
  self->finished_bytes = bytes == left ? 0 : self->finished_bytes + bytes;
  return bytes == left ? PROGRESS_FINISHED : PROGRESS_MOVED;
}

static Progress advance(Transport *transport, Transfer *transfer) {
  return transport_advance_in_parts(transport, transfer, ((SharedTransport *)transport)->size, advance_whole);
}

static void destroy(Transport *transport) {
  SharedTransport *self = (SharedTransport *)transport;
  munmap(self->segments, (size_t)self->size * sizeof(RankSegment));
  free((void *)self->sources);
  free((void *)self->results);
  free(self);
}

Transport *transport_over_shared_memory(MPI_Comm communicator) {
  int size = 0;
  MPI_Comm_size(communicator, &size);
  RankSegment *segments = shared_mapping_new(communicator, (size_t)size * sizeof(RankSegment));
  if (!segments) {
    return NULL;
  }
  SharedTransport *self = checked_calloc(1, sizeof *self);
  self->transport =
      (Transport){.name = "shared memory", .keeps_a_core_busy = true, .advance = advance, .destroy = destroy};
  self->segments = segments;
  self->size = size;
  MPI_Comm_rank(communicator, &self->rank);
  self->sources = (const void **)checked_calloc((size_t)size, sizeof(void *));
  self->results = (void **)checked_calloc((size_t)size, sizeof(void *));
  return &self->transport;
}
