#include "comm/transport/rounds.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

// The analyzer knows no way to end a request but MPI_Wait.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker)

enum { SLOT_ALIGNMENT = 128, MOST_STEPS = 34 };

typedef struct Slot {
  alignas(SLOT_ALIGNMENT) _Atomic uint64_t exchange; // Written last.
  union {
    Summary summary;
    Message item;
  };
} Slot;

typedef struct RankSlots {
  Slot own[2];
  Slot result; // A leader's, once it has heard from the other hosts.
} RankSlots;

typedef enum Merge { MERGE_NOTHING, MERGE_LOWER, MERGE_HIGHER, MERGE_REPLACES } Merge;

// A leader's step of recursive doubling. The ranks are the communicator's, or MPI_PROC_NULL.
typedef struct Step {
  int to, from;
  Merge merge;
  int only_sender; // The rank whose summary alone it receives, or LATE_ELSEWHERE.
} Step;

typedef enum Stage { STAGE_WITHIN_HOST, STAGE_DOUBLING, STAGE_AWAITING_LEADER, STAGE_GATHERING } Stage;

struct Rounds {
  MPI_Comm communicator;
  int tag, rank, size;
  int *addresses; // Each rank's in the communicator.
  _Atomic int64_t *sent;

  RankSlots *slots; // NULL if each rank is a host.
  int place, host_size;
  int *host_ranks; // By place.
  Step steps[MOST_STEPS];
  int step_count;

  // The current exchange.
  uint64_t exchange; // Counts those that use the slots, from 1.
  Stage stage;
  Summary *summary; // NULL in a gather.
  const Transfer *carried;
  char *items;
  size_t item_bytes;
  int step, distance;
  MPI_Request requests[2];
  Summary received;
  char *rotated; // A gather's items, from this rank's on.
};

static bool is_one_host(const Rounds *rounds) { return rounds->host_size == rounds->size; }

// ---- Within a host ----

static Slot *slot_of(const Rounds *rounds, int place) { return &rounds->slots[place].own[rounds->exchange % 2]; }

static bool is_written(const Rounds *rounds, const Slot *slot) {
  return atomic_load_explicit(&slot->exchange, memory_order_acquire) >= rounds->exchange;
}

static void write_slot(const Rounds *rounds, Slot *slot, const void *data, size_t bytes) {
  memcpy(&slot->summary, data, bytes);
  atomic_store_explicit(&slot->exchange, rounds->exchange, memory_order_release);
  ++*rounds->sent;
}

static bool read_slots(Rounds *rounds) {
  for (int place = 0; place < rounds->host_size; place++) {
    if (!is_written(rounds, slot_of(rounds, place))) {
      return false;
    }
  }
  for (int place = 0; place < rounds->host_size; place++) {
    const Slot *slot = slot_of(rounds, place);
    if (!rounds->summary) {
      memcpy(rounds->items + (size_t)place * rounds->item_bytes, &slot->item, rounds->item_bytes);
    } else if (place == 0) {
      memcpy(rounds->summary, &slot->summary, summary_bytes(&slot->summary));
    } else {
      summary_merge(rounds->summary, &slot->summary, rounds->carried);
    }
  }
  return true;
}

// ---- Between hosts ----

static void swap(Rounds *rounds, int to, const void *outgoing, size_t outgoing_bytes, int from, void *incoming,
                 size_t room) {
  MPI_Irecv(incoming, (int)room, MPI_BYTE, from, rounds->tag, rounds->communicator, &rounds->requests[0]);
  MPI_Isend(outgoing, (int)outgoing_bytes, MPI_BYTE, to, rounds->tag, rounds->communicator, &rounds->requests[1]);
  *rounds->sent += to != MPI_PROC_NULL;
}

static bool has_swapped(Rounds *rounds) {
  int is_complete = 0;
  MPI_Testall(2, rounds->requests, &is_complete, MPI_STATUSES_IGNORE);
  return is_complete;
}

static void start_step(Rounds *rounds, int number) {
  const Step *step = &rounds->steps[number];
  rounds->stage = STAGE_DOUBLING;
  rounds->step = number;
  swap(rounds, step->to, rounds->summary, summary_bytes(rounds->summary), step->from, &rounds->received,
       sizeof(Summary));
}

// Both partners merge in the order of the ranks, so all get the same bits.
static bool double_recursively(Rounds *rounds) {
  while (has_swapped(rounds)) {
    Merge merge = rounds->steps[rounds->step].merge;
    if (merge == MERGE_HIGHER) {
      summary_merge(rounds->summary, &rounds->received, rounds->carried);
    } else if (merge != MERGE_NOTHING) {
      if (merge == MERGE_LOWER) {
        summary_merge(&rounds->received, rounds->summary, rounds->carried);
      }
      memcpy(rounds->summary, &rounds->received, summary_bytes(&rounds->received));
    }
    if (rounds->step + 1 == rounds->step_count) {
      return true;
    }
    start_step(rounds, rounds->step + 1);
  }
  return false;
}

static void swap_items(Rounds *rounds, int distance) {
  int rank = rounds->rank, size = rounds->size, count = distance < size - distance ? distance : size - distance;
  size_t bytes = (size_t)count * rounds->item_bytes;
  rounds->distance = distance;
  swap(rounds, rounds->addresses[(rank + size - distance) % size], rounds->rotated, bytes,
       rounds->addresses[(rank + distance) % size], rounds->rotated + (size_t)distance * rounds->item_bytes, bytes);
}

static bool gather_between_hosts(Rounds *rounds) {
  while (has_swapped(rounds)) {
    if (2 * rounds->distance >= rounds->size) {
      size_t before = (size_t)rounds->rank * rounds->item_bytes, all = (size_t)rounds->size * rounds->item_bytes;
      memcpy(rounds->items + before, rounds->rotated, all - before);
      memcpy(rounds->items, rounds->rotated + all - before, before);
      return true;
    }
    swap_items(rounds, 2 * rounds->distance);
  }
  return false;
}

// ---- Exchanges ----

void rounds_start_reduction(Rounds *rounds, Summary *summary, const Transfer *carried) {
  rounds->summary = summary;
  rounds->carried = carried;
  if (rounds->host_size == 1) {
    start_step(rounds, 0);
    return;
  }
  rounds->exchange++;
  write_slot(rounds, slot_of(rounds, rounds->place), summary, summary_bytes(summary));
  rounds->stage = is_one_host(rounds) || rounds->place == 0 ? STAGE_WITHIN_HOST : STAGE_AWAITING_LEADER;
}

void rounds_start_gather(Rounds *rounds, void *items, size_t item_bytes) {
  const char *own = (char *)items + (size_t)rounds->rank * item_bytes;
  rounds->summary = NULL;
  rounds->items = items;
  rounds->item_bytes = item_bytes;
  if (is_one_host(rounds)) {
    rounds->exchange++;
    write_slot(rounds, slot_of(rounds, rounds->place), own, item_bytes);
    rounds->stage = STAGE_WITHIN_HOST;
  } else {
    memcpy(rounds->rotated, own, item_bytes);
    swap_items(rounds, 1);
    rounds->stage = STAGE_GATHERING;
  }
}

bool rounds_advance(Rounds *rounds) {
  if (rounds->stage == STAGE_GATHERING) {
    return gather_between_hosts(rounds);
  }
  if (rounds->stage == STAGE_AWAITING_LEADER) {
    const Slot *result = &rounds->slots[0].result;
    if (!is_written(rounds, result)) {
      return false;
    }
    memcpy(rounds->summary, &result->summary, summary_bytes(&result->summary));
    return true;
  }
  if (rounds->stage == STAGE_WITHIN_HOST) {
    bool has_all = read_slots(rounds);
    if (!has_all || is_one_host(rounds)) {
      return has_all;
    }
    start_step(rounds, 0);
  }
  if (!double_recursively(rounds)) {
    return false;
  }
  if (rounds->host_size > 1) {
    write_slot(rounds, &rounds->slots[0].result, rounds->summary, summary_bytes(rounds->summary));
  }
  return true;
}

int rounds_find_late(const Rounds *rounds, int *ranks, int most) {
  if (!rounds->summary) {
    return 0;
  }
  if (rounds->stage == STAGE_DOUBLING) {
    ranks[0] = rounds->steps[rounds->step].only_sender;
    return ranks[0] == LATE_ELSEWHERE ? LATE_ELSEWHERE : 1;
  }
  int count = 0;
  for (int place = 0; place < rounds->host_size && count < most; place++) {
    if (!is_written(rounds, slot_of(rounds, place))) {
      ranks[count++] = rounds->host_ranks[place];
    }
  }
  return count == 0 && rounds->stage == STAGE_AWAITING_LEADER ? LATE_ELSEWHERE : count;
}

// ---- Setting up ----

// Hosts beyond a power of two first hand their summaries to a neighbour, and get the result from it.
static void plan_doubling(Rounds *rounds, const Hosts *hosts) {
  int own = hosts->host_of[rounds->rank], doubling = 1;
  while (2 * doubling <= hosts->count) {
    doubling *= 2;
  }
  int extra = hosts->count - doubling, position = own < 2 * extra ? own / 2 : own - extra;
  int neighbour = own < 2 * extra ? hosts->leaders[own ^ 1] : MPI_PROC_NULL;
  if (own < 2 * extra && own % 2 == 1) {
    rounds->steps[rounds->step_count++] = (Step){neighbour, neighbour, MERGE_REPLACES, LATE_ELSEWHERE};
    return;
  }
  if (own < 2 * extra) {
    int only = hosts->sizes[own ^ 1] == 1 ? neighbour : LATE_ELSEWHERE;
    rounds->steps[rounds->step_count++] = (Step){MPI_PROC_NULL, neighbour, MERGE_HIGHER, only};
  }
  for (int bit = 1; bit < doubling; bit *= 2) {
    int other = position ^ bit, host = other < extra ? 2 * other : other + extra, leader = hosts->leaders[host];
    int only = bit == 1 && other >= extra && hosts->sizes[host] == 1 ? leader : LATE_ELSEWHERE;
    rounds->steps[rounds->step_count++] = (Step){leader, leader, other < position ? MERGE_LOWER : MERGE_HIGHER, only};
  }
  if (own < 2 * extra) {
    rounds->steps[rounds->step_count++] = (Step){neighbour, MPI_PROC_NULL, MERGE_NOTHING, LATE_ELSEWHERE};
  }
}

static Rounds *allocate(MPI_Comm communicator, int tag, int rank, int size, _Atomic int64_t *sent) {
  Rounds *rounds = checked_calloc(1, sizeof *rounds);
  *rounds = (Rounds){.communicator = communicator, .tag = tag, .rank = rank, .size = size, .sent = sent};
  rounds->addresses = checked_calloc(2 * (size_t)size, sizeof(int));
  rounds->host_ranks = rounds->addresses + size;
  rounds->rotated = checked_calloc((size_t)size, sizeof(Message));
  return rounds;
}

size_t rounds_shared_bytes_per_rank(void) { return sizeof(RankSlots); }

Rounds *rounds_new(MPI_Comm communicator, const Hosts *hosts, void *memory, _Atomic int64_t *sent) {
  Rounds *rounds = allocate(communicator, TAG_ROUND, hosts->rank, hosts->ranks, sent);
  rounds->slots = memory;
  rounds->place = hosts_own_place(hosts);
  for (int rank = 0; rank < hosts->ranks; rank++) {
    rounds->addresses[rank] = rank;
    if (hosts->host_of[rank] == hosts->host_of[hosts->rank]) {
      rounds->host_ranks[rounds->host_size++] = rank;
    }
  }
  plan_doubling(rounds, hosts);
  return rounds;
}

Rounds *rounds_new_for_pair(Pair pair, _Atomic int64_t *sent) {
  Rounds *rounds = allocate(pair.communicator, pair.tag, pair.rank, 2, sent);
  int other = 1 - pair.rank;
  rounds->host_size = rounds->step_count = 1;
  rounds->addresses[other] = pair.peer;
  rounds->steps[0] = (Step){pair.peer, pair.peer, other == 0 ? MERGE_LOWER : MERGE_HIGHER, other};
  return rounds;
}

void rounds_free(Rounds *rounds) {
  free(rounds->addresses);
  free(rounds->rotated);
  free(rounds);
}

// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
