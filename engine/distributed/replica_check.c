#include "distributed/replica_check.h"

#include <stdlib.h>

#include "core/clock.h"

// A step passes over each parameter several times, so a slice of this size costs well under a hundredth of it.
enum { SLICES_IN_A_ROUND = 128, SMALLEST_SLICE_BYTES = 2048, WORD_BYTES = 8 };

typedef struct Cursor {
  int position;
  int64_t offset;
} Cursor;

typedef struct CheckState {
  Object object;
  Cursor on_host, on_gpu;
  GpuDigest *digest; // Owned.
  bool is_under_way; // A GPU's digest has yet to be compared.
  bool is_urgent;    // It covers a changed parameter.
} CheckState;

static double seconds_spent;

double replica_check_seconds(void) { return seconds_spent; }

static void destroy_check(void *self) {
  CheckState *check = self;
  release(check->digest);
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

// ---- Choosing what to hash ----

static int64_t bytes_of(const Tensor *tensor) { return tensor->numel * dtype_size(tensor->dtype); }

static DigestItem part_of(const Replica *replica, int64_t offset, int64_t bytes) {
  DigestItem item = digest_item(replica->tensor, replica->serial);
  item.data = (const char *)item.data + offset;
  item.bytes = bytes;
  return item;
}

static bool is_checked(const Replica *replica) {
  bool is_checked_parameter = replica->kind == REPLICA_PARAMETER && replica->options.checks_replicas;
  const Tensor *tensor = replica_tensor(replica);
  return (is_checked_parameter || replica->kind == REPLICA_CHECKED_BUFFER) && tensor && !is_split(tensor) &&
         tensor->device != DEVICE_META;
}

static bool is_chosen_from(const Replica *replica, bool on_host) {
  return replica->is_everywhere && (replica->device == DEVICE_CPU) == on_host && is_checked(replica) &&
         replica->tensor->numel > 0 && (replica->kind == REPLICA_PARAMETER || replica->must_be_checked);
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
    report.gpu_is_late = !gpu_digest_read(check->digest, waits, &digest);
    report.gpu = equality_check_of(digest);
  }
  seconds_spent += clock_seconds() - start;
  return report;
}

void replica_check_conclude(Replicas *replicas, const ReplicaDigests *united) {
  double start = clock_seconds();
  CheckState *check = check_of(replicas);
  if (replicas->buffer_forms_differ || equality_check_failed(united->host) ||
      (!united->gpu_is_late && equality_check_failed(united->gpu))) {
    replica_check_all(replicas, true);
    return;
  }
  if (!united->gpu_is_late) {
    Choice choice = choose(replicas, &check->on_gpu, false);
    if (choice.count > 0) {
      gpu_digest_start(&check->digest, choice.device, choice.items, choice.count);
    }
    check->is_under_way = choice.count > 0;
    check->is_urgent = choice.has_changed;
  }
  for (int i = 0; i < replicas->count; i++) {
    Replica *replica = replicas->at[i];
    replica->is_changed &= replica_is_sent_buffer(replica) || !replica->must_be_checked;
  }
  seconds_spent += clock_seconds() - start;
}

static _Noreturn void report_difference(const char *prefix, const Replica *first, int others) {
  const char *more = others > 0 ? pool_format(" and %d more", others) : "";
  if (first->kind == REPLICA_CHECKED_BUFFER) {
    fail_with(DDP_ERROR,
              "%sthe ranks changed the buffer %s%s differently. Update it from a global batch, or from dist.sum or "
              "dist.mean; or give nn.Buffer sync = \"mean\", \"broadcast\" for rank 0's value, or \"none\" for each "
              "rank's own",
              prefix, first->name, more);
  }
  fail_with(
      DDP_ERROR,
      "%sthe replicas differ between ranks in %s%s. Change or replace parameters in the same way on every rank, or "
      "call model:sync_parameters() afterwards. If they are meant to differ, pass check_replicas = false to "
      "nn.DDP",
      prefix, first->name, more);
}

static bool is_compared(const Replica *replica, bool with_buffers) {
  return replica->kind == REPLICA_PARAMETER ||
         (replica->kind == REPLICA_CHECKED_BUFFER && with_buffers && !replica_is_paused(replica));
}

static void compare_all(Replicas *replicas, bool with_buffers, const char *prefix) {
  replica_check_restart(replicas);
  EqualityCheck *checks = pool_allocate((size_t)replicas->count + 1, sizeof(EqualityCheck));
  for (int i = 0; i < replicas->count; i++) {
    Replica *replica = replicas->at[i];
    if (is_checked(replica) && is_compared(replica, with_buffers)) {
      replica_note_change(replica);
      checks[i] = equality_check_of(digest_of_tensors(&replicas->digest, TENSORS(replica->tensor)));
    }
  }
  all_reduce_bits(replicas->group, "the replica check", checks, (size_t)replicas->count * sizeof(EqualityCheck));

  const Replica *first = NULL;
  int others = -1;
  for (int i = 0; i < replicas->count; i++) {
    Replica *replica = replicas->at[i];
    // One that differs stays marked, so that every reduction fails until it is mended.
    bool differs = equality_check_failed(checks[i]);
    replica->is_changed = differs || (replica->is_changed && !is_compared(replica, with_buffers));
    first = !first && differs ? replica : first;
    others += differs;
  }
  if (first) {
    report_difference(prefix, first, others);
  }
}

void replica_check_all(Replicas *replicas, bool with_buffers) { compare_all(replicas, with_buffers, ""); }

void replica_check_at_end(Replicas *replicas) { compare_all(replicas, true, "at the end of the script, "); }
