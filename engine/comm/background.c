#include "comm/background.h"

#include <stdlib.h>

#include "comm/collective.h"
#include "comm/polling.h"
#include "comm/progress.h"

// Concluding a GPU's call holds up the kernels after it, so finished calls are left alone until this many are open.
enum { MOST_LEFT_OPEN = 64, TENSOR_COUNT = 4 };

typedef struct Errand {
  Pending pending;
  int64_t ticket;
  Group *group;
  Request call;
  BackgroundWork work;
  Storage *storages[TENSOR_COUNT]; // Owned while it is open: a tensor can be given other memory.
  bool is_open;
  struct Errand *next;
  int64_t shares[];
} Errand;

// The open errands, oldest first. The list owns them.
static Errand *first_open;
static int open_count;
static int64_t last_ticket;

// What it held goes to the pool, so it lasts to the end of the conclusion, whether that fails or not.
static void close_errand(Errand *errand) {
  Errand **link = &first_open;
  while (*link != errand) {
    link = &(*link)->next;
  }
  *link = errand->next;
  open_count--;
  errand->is_open = false;
  pool_adopt(errand);
  Tensor *tensors[] = {errand->work.source, errand->work.destination, errand->work.number, errand->work.result};
  for (int i = 0; i < TENSOR_COUNT; i++) {
    if (tensors[i]) {
      pool_adopt(tensors[i]);
      Storage *storage = pool_adopt(errand->storages[i]);
      ASSIGN(storage->pending, NULL);
    }
  }
}

static void conclude(Pending *pending) {
  Errand *errand = (Errand *)pending;
  if (!errand->is_open) {
    return;
  }
  if (errand->call.outcome == OUTCOME_PENDING) {
    progress_wait(errand->group, &errand->call);
  }
  close_errand(errand);
  const BackgroundWork *work = &errand->work;
  uint64_t number = collective_conclude(errand->group, &errand->call);
  if (work->number) {
    *(int64_t *)work->number->data = (int64_t)number;
  }
  if (work->result) {
    work->deliver(work->result, work->destination);
  }
}

// Lets go of the memory of calls that nobody waits for.
static void conclude_finished(void) {
  for (Errand *errand = first_open, *next = NULL; errand; errand = next) {
    next = errand->next;
    if (errand->call.outcome == OUTCOME_DONE &&
        (!errand->call.signature.payload_on_gpu || open_count > MOST_LEFT_OPEN)) {
      conclude(&errand->pending);
    }
  }
}

void background_start(Group *group, const Request *call, const BackgroundWork *work) {
  conclude_finished();
  Errand *errand = object_new(sizeof *errand + (size_t)group->size * sizeof(int64_t), free);
  errand->pending.wait = conclude;
  errand->group = group;
  errand->call = *call;
  errand->call.transfer.parts = errand->call.shares = errand->shares;
  errand->work = *work;
  collective_start(group, &errand->call);
  progress_wake();

  Tensor *tensors[] = {work->source, work->destination, work->number, work->result};
  for (int i = 0; i < TENSOR_COUNT; i++) {
    if (retain(tensors[i])) {
      errand->storages[i] = retain(tensors[i]->storage);
      ASSIGN(tensors[i]->storage->pending, &errand->pending);
    }
  }
  Errand **link = &first_open;
  while (*link) {
    link = &(*link)->next;
  }
  *link = retain(errand);
  open_count++;
  errand->is_open = true;
  errand->ticket = ++last_ticket;
}

static Errand *find_open(int64_t ticket) {
  Errand *errand = first_open;
  while (errand && ticket != 0 && errand->ticket != ticket) {
    errand = errand->next;
  }
  return errand;
}

void background_wait(int64_t ticket) {
  for (Errand *errand = find_open(ticket); errand; errand = find_open(ticket)) {
    conclude(&errand->pending);
  }
}

int64_t ddp_job_last_ticket(void) { return last_ticket; }

bool ddp_job_is_completed(int64_t ticket) {
  const Errand *errand = find_open(ticket);
  if (!errand || errand->call.outcome != OUTCOME_PENDING) {
    return true;
  }
  polling_note(errand->group, &errand->call);
  return false;
}

ddp_status ddp_job_wait(int64_t ticket) {
  GUARD_BEGIN;
  background_wait(ticket);
  GUARD_END;
}
