#include "comm/background.h"

#include <stdlib.h>
#include <string.h>

#include "comm/collective.h"
#include "comm/progress.h"
#include "comm/watchdog/polling.h"

// Concluding a GPU's call holds up the kernels after it, so finished calls are left alone until this many are open.
enum { MOST_LEFT_OPEN = 64, TENSOR_COUNT = 4 };

typedef struct BackgroundCall {
  Pending pending;
  int64_t ticket;
  Group *group;
  Request call;
  BackgroundWork work;
  Storage *storages[TENSOR_COUNT]; // Owned while it is open: a tensor can be given other memory.
  bool is_open;
  struct BackgroundCall *next;
  int64_t lists[]; // Copies of the call's shares, parts and received parts.
} BackgroundCall;

// The open calls, oldest first. The list owns them.
static BackgroundCall *first_open;
static int open_count;
static int64_t last_ticket;

// Its references go to the pool, so they last until `conclude` has returned or failed.
static void close_entry(BackgroundCall *entry) {
  BackgroundCall **link = &first_open;
  while (*link != entry) {
    link = &(*link)->next;
  }
  *link = entry->next;
  open_count--;
  entry->is_open = false;
  pool_adopt(entry);
  Tensor *tensors[] = {entry->work.source, entry->work.destination, entry->work.number, entry->work.result};
  for (int i = 0; i < TENSOR_COUNT; i++) {
    if (tensors[i]) {
      pool_adopt(tensors[i]);
      Storage *storage = pool_adopt(entry->storages[i]);
      ASSIGN(storage->pending, NULL);
    }
  }
}

static void conclude(Pending *pending) {
  BackgroundCall *entry = (BackgroundCall *)pending;
  if (!entry->is_open) {
    return;
  }
  if (entry->call.outcome == OUTCOME_PENDING) {
    progress_wait(entry->group, &entry->call);
  }
  close_entry(entry);
  const BackgroundWork *work = &entry->work;
  uint64_t number = collective_conclude(entry->group, &entry->call);
  if (work->number) {
    *(int64_t *)work->number->data = (int64_t)number;
  }
  if (work->number && work->number->numel > 1) {
    ((int64_t *)work->number->data)[1] = entry->call.records;
  }
  if (work->result) {
    work->deliver(work->result, work->destination);
  }
}

// Frees the memory of calls that nobody waits for.
static void conclude_finished(void) {
  for (BackgroundCall *entry = first_open, *next = NULL; entry; entry = next) {
    next = entry->next;
    if (entry->call.outcome == OUTCOME_DONE && (!entry->call.signature.payload_on_gpu || open_count > MOST_LEFT_OPEN)) {
      conclude(&entry->pending);
    }
  }
}

static const int64_t *copy_list(int64_t *room, const int64_t *list, int ranks) {
  return list ? memcpy(room, list, (size_t)ranks * sizeof *list) : NULL;
}

static void take_over_lists(BackgroundCall *entry) {
  Request *call = &entry->call;
  Transfer *transfer = &call->transfer;
  int ranks = entry->group->size;
  int64_t *shares = call->shares ? entry->lists : NULL, *parts = entry->lists + ranks;
  transfer->parts = transfer->parts == call->shares ? shares : copy_list(parts, transfer->parts, ranks);
  transfer->received_parts = copy_list(parts + ranks, transfer->received_parts, ranks);
  call->shares = shares;
}

void background_start(Group *group, const Request *call, const BackgroundWork *work) {
  conclude_finished();
  BackgroundCall *entry = object_new(sizeof *entry + 3 * (size_t)group->size * sizeof(int64_t), free);
  entry->pending.wait = conclude;
  entry->group = group;
  entry->call = *call;
  take_over_lists(entry);
  entry->work = *work;
  collective_start(group, &entry->call);
  progress_wake();

  Tensor *tensors[] = {work->source, work->destination, work->number, work->result};
  for (int i = 0; i < TENSOR_COUNT; i++) {
    if (retain(tensors[i])) {
      entry->storages[i] = retain(tensors[i]->storage);
      ASSIGN(tensors[i]->storage->pending, &entry->pending);
    }
  }
  BackgroundCall **link = &first_open;
  while (*link) {
    link = &(*link)->next;
  }
  *link = retain(entry);
  open_count++;
  entry->is_open = true;
  entry->ticket = ++last_ticket;
}

static BackgroundCall *find_open(int64_t ticket) {
  BackgroundCall *entry = first_open;
  while (entry && ticket != 0 && entry->ticket != ticket) {
    entry = entry->next;
  }
  return entry;
}

void background_wait(int64_t ticket) {
  for (BackgroundCall *entry = find_open(ticket); entry; entry = find_open(ticket)) {
    conclude(&entry->pending);
  }
}

void background_limit(const Group *group, int most_open) {
  BackgroundCall *oldest = NULL;
  int count = 0;
  for (BackgroundCall *entry = first_open; entry; entry = entry->next) {
    oldest = entry->group == group && count++ == 0 ? entry : oldest;
  }
  if (oldest && count > most_open) {
    conclude(&oldest->pending);
  }
}

int64_t background_last_ticket(void) { return last_ticket; }

bool background_is_completed(int64_t ticket) {
  const BackgroundCall *entry = find_open(ticket);
  if (!entry || entry->call.outcome != OUTCOME_PENDING) {
    return true;
  }
  polling_note(entry->group, &entry->call);
  return false;
}
