#include "distributed/replica_check.h"

#include <stdlib.h>
#include <string.h>

#include "backend/devices.h"
#include "backend/replicas.h"

// A step passes over each parameter several times, so a slice of this size costs well under a hundredth of it.
enum { SLICES_IN_A_ROUND = 128, SMALLEST_SLICE_BYTES = 2048, WORD_BYTES = 8, LANES = 4 };

typedef struct Cursor {
  int position;
  int64_t offset;
} Cursor;

typedef struct Drift {
  Object object;
  Cursor on_host, on_gpu;
  Device gpu;
  DigestReader *reader;
  void (*free_reader)(DigestReader *reader);
  bool is_under_way; // A GPU's digest has yet to be compared.
  bool is_urgent;    // It covers a changed parameter.
} Drift;

static double seconds_spent;

double ddp_replica_check_seconds(void) { return seconds_spent; }

static void destroy_drift(void *self) {
  Drift *drift = self;
  if (drift->reader) {
    drift->free_reader(drift->reader);
  }
  free(drift);
}

static Drift *drift_of(Replicas *replicas) {
  if (!replicas->drift) {
    replicas->drift = retain(object_new(sizeof(Drift), destroy_drift));
  }
  return (Drift *)replicas->drift;
}

void drift_forget(Replicas *replicas) {
  Drift *drift = drift_of(replicas);
  drift->on_host = drift->on_gpu = (Cursor){0, 0};
  drift->is_under_way = drift->is_urgent = false;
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

static const ReplicaKernels *start_digest_on_gpu(Drift *drift, Device gpu, const DigestItem *items, int count) {
  const ReplicaKernels *kernels = backend_for(gpu)->replicas;
  if (drift->reader && drift->gpu != gpu) {
    drift->free_reader(drift->reader);
    drift->reader = NULL;
  }
  if (!drift->reader) {
    drift->reader = kernels->new_reader();
    drift->free_reader = kernels->free_reader;
    drift->gpu = gpu;
  }
  kernels->start_digest(drift->reader, items, count);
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

DriftReport drift_report(Replicas *replicas) {
  double start = ddp_time();
  Drift *drift = drift_of(replicas);
  Choice choice = choose(replicas, &drift->on_host, true);
  DriftReport report = {.host = equality_check_of(digest_on_host(choice.items, choice.count))};
  if (drift->is_under_way) {
    // The reader must be free for a parameter that has changed since.
    bool waits = drift->is_urgent;
    for (int i = 0; i < replicas->count; i++) {
      waits |= replicas->at[i]->must_be_checked && is_chosen_from(replicas->at[i], false);
    }
    uint64_t digest = 0;
    report.gpu_is_late = !backend_for(drift->gpu)->replicas->read_digest(drift->reader, waits, &digest);
    report.gpu = equality_check_of(digest);
  }
  seconds_spent += ddp_time() - start;
  return report;
}

void drift_judge(Replicas *replicas, const DriftReport *united) {
  double start = ddp_time();
  Drift *drift = drift_of(replicas);
  if (equality_check_failed(united->host) || (!united->gpu_is_late && equality_check_failed(united->gpu))) {
    drift_compare_all(replicas);
    return;
  }
  if (!united->gpu_is_late) {
    Choice choice = choose(replicas, &drift->on_gpu, false);
    if (choice.count > 0) {
      start_digest_on_gpu(drift, choice.device, choice.items, choice.count);
    }
    drift->is_under_way = choice.count > 0;
    drift->is_urgent = choice.has_changed;
  }
  for (int i = 0; i < replicas->count; i++) {
    Replica *replica = replicas->at[i];
    replica->is_changed &= replica->kind != REPLICA_PARAMETER || !replica->must_be_checked;
  }
  seconds_spent += ddp_time() - start;
}

static uint64_t whole_digest(Drift *drift, const Replica *replica) {
  DigestItem item = part_of(replica, 0, bytes_of(replica->tensor));
  if (replica->tensor->device == DEVICE_CPU) {
    return digest_on_host(&item, 1);
  }
  uint64_t digest = 0;
  const ReplicaKernels *kernels = start_digest_on_gpu(drift, replica->tensor->device, &item, 1);
  kernels->read_digest(drift->reader, true, &digest);
  return digest;
}

void drift_compare_all(Replicas *replicas) {
  drift_forget(replicas);
  EqualityCheck *checks = pool_allocate((size_t)replicas->count + 1, sizeof(EqualityCheck));
  for (int i = 0; i < replicas->count; i++) {
    if (is_checked(replicas->at[i])) {
      replica_note_change(replicas->at[i]);
      checks[i] = equality_check_of(whole_digest(drift_of(replicas), replicas->at[i]));
    }
  }
  unite_bits(replicas->group, "the replica check", checks, (size_t)replicas->count * sizeof(EqualityCheck));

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
