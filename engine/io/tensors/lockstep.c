#include "io/tensors/lockstep.h"

#include <stdio.h>

#include "comm/collective.h"
#include "comm/job.h"

enum { MESSAGE_BYTES = 4096 };

// A failure in a collective is known to all ranks, so it needs no report.
static bool is_in_collective;

static void broadcast(void *data, size_t bytes, int root) {
  Group *world = job_world();
  Request call = collective_on_host(world, modes.subject, data, (int64_t)bytes, DTYPE_UINT8, REDUCE_OP_BROADCAST);
  collective_set_root(world, &call, root);
  collective_run(world, &call);
}

static int first_rank(bool is_candidate) {
  Group *world = job_world();
  int64_t from_end = is_candidate ? world->size - world->rank : 0;
  Request call = collective_on_host(world, modes.subject, &from_end, 1, DTYPE_INT64, REDUCE_OP_MAX);
  collective_run(world, &call);
  return from_end > 0 ? world->size - (int)from_end : -1;
}

static void share_outcome(bool has_failed) {
  is_in_collective = true;
  int rank = first_rank(has_failed);
  if (rank >= 0) {
    char message[MESSAGE_BYTES] = {0};
    snprintf(message, sizeof message, rank > 0 ? "%s (on rank %d)" : "%s", last_error(), rank);
    broadcast(message, sizeof message, rank);
    fail_with(DDP_ERROR, "%s", message);
  }
}

void lockstep_enter(void) { share_outcome(false); }
void lockstep_leave(void) { is_in_collective = false; }

void lockstep_broadcast(void *data, size_t bytes, int root) {
  lockstep_enter();
  broadcast(data, bytes, root);
  lockstep_leave();
}

int lockstep_first_rank(bool is_candidate) {
  lockstep_enter();
  int rank = first_rank(is_candidate);
  lockstep_leave();
  return rank;
}

static ddp_status attempt(void (*work)(void *context), void *context) {
  GUARD_BEGIN;
  work(context);
  GUARD_END;
}

void lockstep_run(void (*work)(void *context), void *context) {
  is_in_collective = false;
  bool has_failed = attempt(work, context) != DDP_OK;
  if (has_failed && is_in_collective) {
    fail_with(DDP_ERROR, "%s", last_error());
  }
  share_outcome(has_failed);
}
