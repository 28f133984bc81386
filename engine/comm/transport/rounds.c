#include "comm/transport/rounds.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "comm/transport/shared_mapping.h"
#include "comm/transport/transport.h"

enum { SLOT_ALIGNMENT = 128 };

typedef struct Slot {
  alignas(SLOT_ALIGNMENT) _Atomic uint64_t round; // Written last.
  size_t bytes;
  Message message;
} Slot;

struct Rounds {
  MPI_Comm communicator;
  int rank, size;
  Message *messages;
  uint64_t round;        // The latest that this rank has posted, from 1.
  Slot *slots;           // Two for each rank, or NULL between hosts.
  MPI_Request *requests; // Between hosts: for each rank, its message's receipt; then, for each rank, our send.
};

static size_t slots_bytes(const Rounds *rounds) { return 2 * (size_t)rounds->size * sizeof(Slot); }

static Slot *current_slot(const Rounds *rounds, int rank) {
  return &rounds->slots[2 * rank + (int)(rounds->round % 2)];
}

Rounds *rounds_new(MPI_Comm communicator, Message *messages) {
  Rounds *rounds = checked_calloc(1, sizeof *rounds);
  rounds->communicator = communicator;
  rounds->messages = messages;
  MPI_Comm_rank(communicator, &rounds->rank);
  MPI_Comm_size(communicator, &rounds->size);
  rounds->requests = (MPI_Request *)checked_calloc(2 * (size_t)rounds->size, sizeof(MPI_Request));
  for (int i = 0; i < 2 * rounds->size; i++) {
    rounds->requests[i] = MPI_REQUEST_NULL;
  }
  rounds->slots = shared_mapping_new(communicator, slots_bytes(rounds));
  return rounds;
}

void rounds_free(Rounds *rounds) {
  if (rounds->slots) {
    munmap(rounds->slots, slots_bytes(rounds));
  }
  free((void *)rounds->requests);
  free(rounds);
}

void rounds_post(Rounds *rounds, size_t bytes) {
  const Message *own = &rounds->messages[rounds->rank];
  rounds->round++;
  if (rounds->slots) {
    Slot *slot = current_slot(rounds, rounds->rank);
    slot->bytes = bytes;
    memcpy(&slot->message, own, bytes);
    atomic_store_explicit(&slot->round, rounds->round, memory_order_release);
    return;
  }
  for (int distance = 1; distance < rounds->size; distance++) {
    int peer = (rounds->rank + distance) % rounds->size;
    MPI_Irecv(&rounds->messages[peer], sizeof(Message), MPI_BYTE, peer, TAG_ROUND, rounds->communicator,
              &rounds->requests[peer]);
    MPI_Isend(own, (int)bytes, MPI_BYTE, peer, TAG_ROUND, rounds->communicator, &rounds->requests[rounds->size + peer]);
  }
}

bool rounds_has_arrived(const Rounds *rounds, int rank) {
  if (rounds->slots) {
    return atomic_load_explicit(&current_slot(rounds, rank)->round, memory_order_acquire) >= rounds->round;
  }
  int has_arrived = 0;
  MPI_Request_get_status(rounds->requests[rank], &has_arrived, MPI_STATUS_IGNORE);
  return has_arrived;
}

bool rounds_collect(Rounds *rounds) {
  if (!rounds->slots) {
    int is_complete = 0;
    MPI_Testall(2 * rounds->size, rounds->requests, &is_complete, MPI_STATUSES_IGNORE);
    return is_complete;
  }
  for (int rank = 0; rank < rounds->size; rank++) {
    if (!rounds_has_arrived(rounds, rank)) {
      return false;
    }
  }
  for (int rank = 0; rank < rounds->size; rank++) {
    const Slot *slot = current_slot(rounds, rank);
    if (rank != rounds->rank) {
      memcpy(&rounds->messages[rank], &slot->message, slot->bytes);
    }
  }
  return true;
}
