#include "distributed/replica_check.h"

#include <stdlib.h>
#include <string.h>

#include "backend/devices.h"
#include "backend/replicas.h"
#include "core/clock.h"

// A step passes over each parameter several times, so a slice of this size costs well under a hundredth of it.
enum { SLICES_IN_A_ROUND = 128, SMALLEST_SLICE_BYTES = 2048, WORD_BYTES = 8, LANES = 4 };

typedef struct Cursor {
  int position;
  int64_t offset;
} Cursor;

typedef struct CheckState {
  Object object;
  Cursor on_host, on_gpu;
  Device gpu;
  DigestReader *reader;
  void (*free_reader)(DigestReader *reader);
  bool is_under_way; // A GPU's digest has yet to be compared.
  bool is_urgent;    // It covers a changed parameter.
} CheckState;

static double seconds_spent;

double replica_check_seconds(void) { return seconds_spent; }

static void destroy_check(void *self) {
  CheckState *check = self;
  if (check->reader) {
    check->free_reader(check->reader);
  }
  free(check);
}

static CheckState *check_of(Replicas *replicas) {
  if (!replicas->check) {
    replicas->check = retain(object_new(sizeof(CheckState), destroy_check));
  }
  return (CheckState *)replicas->check;
}

void replica_check_restart(Replicas *replicas) {
  CheckState *check = check_of(replicas);
  check->on_host = check->on_gpu = (Cursor){0, 0};
  check->is_under_way = check->is_urgent = false;
}

// ---- Digests ----

static uint64_t digest_on_host(const DigestItem *items, int count) {
  uint64_t digest = 0;
  for (const DigestItem *item = items; item < items + count; item++) {
    uint64_t lanes[LANES] = {item->seed}, words[LANES];
    for (int64_t done = 0; done < item->bytes; done += (int64_t)sizeof words) {
      if (item->bytes - done >= (int64_t)sizeof words) {
        memcpy(words, (const char *)item->data + done, sizeof words);
      } else {
        memset(words, 0, sizeof words);
        memcpy(words, (const char *)item->data + done, (size_t)(item->bytes - done));
      }
      for (int lane = 0; lane < LANES; lane++) {
        lanes[lane] = hash_mix(lanes[lane], words[lane]);
      }
    }
    for (int lane = 0; lane < LANES; lane++) {
      digest = hash_mix(digest, lanes[lane]);
    }
  }
  return digest;
}

static const ReplicaKernels *start_digest_on_gpu(CheckState *check, Device gpu, const DigestItem *items, int count) {
  const ReplicaKernels *kernels = backend_for(gpu)->replicas;
  if (check->reader && check->gpu != gpu) {
    check->free_reader(check->reader);
    check->reader = NULL;
  }
  if (!check->reader) {
    check->reader = kernels->new_reader();
    check->free_reader = kernels->free_reader;
    check->gpu = gpu;
  }
  kernels->start_digest(check->reader, items, count);
  return kernels;
}

static int64_t bytes_of(const Tensor *tensor) { return tensor->numel * dtype_size(tensor->dtype); }

// Parameters are dense, so their memory is one range.
static DigestItem part_of(const Replica *replica, int64_t offset, int64_t bytes) {
  const Tensor *tensor = replica->tensor;
  storage_wait(tensor->storage);
  return (DigestItem){(const char *)tensor->data + offset, bytes, (uint32_t)dtype_size(tensor->dtype),
                      (uint32_t)replica->serial};
}

// ---- Choosing what to hash ----

static bool is_checked(const Replica *replica) {
  return replica->kind == REPLICA_PARAMETER && replica->options.checks_replicas && replica_tensor(replica) &&
         replica->tensor->numel > 0;
}

static bool is_chosen_from(const Replica *replica, bool on_host) {
  return replica->is_everywhere && (replica->device == DEVICE_CPU) == on_host && is_checked(replica);
}

typedef struct Choice {
  DigestItem *items;
  int count;
  Device device;
  bool has_changed;
} Choice;

static Choice choose(const Replicas *replicas, Cursor *cursor, bool on_host) {
  Choice choice = {0};
  int64_t unchanged_bytes = 0;
  for (int i = 0; i < replicas->count; i++) {
    const Replica *replica = replicas->at[i];
    if (!is_chosen_from(replica, on_host)) {
      continue;
    }
    choice.items = choice.items ? choice.items : pool_allocate((size_t)replicas->count, sizeof(DigestItem));
    choice.device = replica->device;
    if (replica->must_be_checked) {
      choice.items[choice.count++] = part_of(replica, 0, bytes_of(replica->tensor));
      choice.has_changed = true;
    } else {
      unchanged_bytes += bytes_of(replica->tensor);
    }
  }
  int64_t budget = unchanged_bytes / SLICES_IN_A_ROUND;
  budget = budget > SMALLEST_SLICE_BYTES ? budget : SMALLEST_SLICE_BYTES;
  for (int visited = 0; unchanged_bytes > 0 && budget > 0 && visited < replicas->count; visited++) {
    const Replica *replica = replicas->at[cursor->position % replicas->count];
    bool is_sliced = is_chosen_from(replica, on_host) && !replica->must_be_checked;
    int64_t left = is_sliced ? bytes_of(replica->tensor) - cursor->offset : 0;
    int64_t whole_words = (budget + WORD_BYTES - 1) / WORD_BYTES * WORD_BYTES;
    int64_t taken = left < whole_words ? left : whole_words;
    if (taken > 0) {
      choice.items[choice.count++] = part_of(replica, cursor->offset, taken);
      budget -= taken;
    }
    *cursor = taken < left ? (Cursor){cursor->position, cursor->offset + taken}
                           : (Cursor){(cursor->position + 1) % replicas->count, 0};
  }
  return choice;
}

// ---- Comparing ----

ReplicaDigests replica_check_digests(Replicas *replicas) {
  double start = clock_seconds();
  CheckState *check = check_of(replicas);
  Choice choice = choose(replicas, &check->on_host, true);
  ReplicaDigests report = {.host = equality_check_of(digest_on_host(choice.items, choice.count))};
  if (check->is_under_way) {
    // The reader must be free for a parameter that has changed since.
    bool waits = check->is_urgent;
    for (int i = 0; i < replicas->count; i++) {
      waits |= replicas->at[i]->must_be_checked && is_chosen_from(replicas->at[i], false);
    }
    uint64_t digest = 0;
    report.gpu_is_late = !backend_for(check->gpu)->replicas->read_digest(check->reader, waits, &digest);
    report.gpu = equality_check_of(digest);
  }
  seconds_spent += clock_seconds() - start;
  return report;
}

void replica_check_conclude(Replicas *replicas, const ReplicaDigests *united) {
  double start = clock_seconds();
  CheckState *check = check_of(replicas);
  if (equality_check_failed(united->host) || (!united->gpu_is_late && equality_check_failed(united->gpu))) {
    replica_check_all(replicas);
    return;
  }
  if (!united->gpu_is_late) {
    Choice choice = choose(replicas, &check->on_gpu, false);
    if (choice.count > 0) {
      start_digest_on_gpu(check, choice.device, choice.items, choice.count);
    }
    check->is_under_way = choice.count > 0;
    check->is_urgent = choice.has_changed;
  }
  for (int i = 0; i < replicas->count; i++) {
    Replica *replica = replicas->at[i];
    replica->is_changed &= replica->kind != REPLICA_PARAMETER || !replica->must_be_checked;
  }
  seconds_spent += clock_seconds() - start;
}

static uint64_t whole_digest(CheckState *check, const Replica *replica) {
  DigestItem item = part_of(replica, 0, bytes_of(replica->tensor));
  if (replica->tensor->device == DEVICE_CPU) {
    return digest_on_host(&item, 1);
  }
  uint64_t digest = 0;
  const ReplicaKernels *kernels = start_digest_on_gpu(check, replica->tensor->device, &item, 1);
  kernels->read_digest(check->reader, true, &digest);
  return digest;
}

void replica_check_all(Replicas *replicas) {
  replica_check_restart(replicas);
  EqualityCheck *checks = pool_allocate((size_t)replicas->count + 1, sizeof(EqualityCheck));
  for (int i = 0; i < replicas->count; i++) {
    if (is_checked(replicas->at[i])) {
      replica_note_change(replicas->at[i]);
      checks[i] = equality_check_of(whole_digest(check_of(replicas), replicas->at[i]));
    }
  }
  all_reduce_bits(replicas->group, "the replica check", checks, (size_t)replicas->count * sizeof(EqualityCheck));

  const Replica *first = NULL;
  int others = -1;
  for (int i = 0; i < replicas->count; i++) {
    Replica *replica = replicas->at[i];
    // One that differs stays marked, so that every reduction fails until it is mended.
    if (replica->kind == REPLICA_PARAMETER) {
      replica->is_changed = equality_check_failed(checks[i]);
      first = !first && replica->is_changed ? replica : first;
      others += replica->is_changed;
    }
  }
  if (first) {
    fail_with(DDP_ERROR,
              "the replicas differ between ranks in %s%s. Change parameters, and gradients after backward, in the same "
              "way on every rank, or call model:sync_parameters() afterwards. If they are meant to differ, pass "
              "check_replicas = false to nn.DDP",
              first->name, others > 0 ? pool_format(" and %d more", others) : "");
  }
}
