#include "comm/call_history.h"

#include <stdatomic.h>

static PastCall ring[HISTORY_LENGTH];
static uint64_t recorded;
static const char *_Atomic last_site;

CallRecord call_record_of(const PastCall *call) {
  CallRecord record = {.signature = call->signature, .group = call->group, .number = call->number};
  if (call->signature.root >= 0) {
    record.signature.root = call->world_ranks[call->signature.root];
  }
  site_copy(record.site, call->site);
  return record;
}

void call_history_add(const PastCall *call) {
  ring[recorded++ % HISTORY_LENGTH] = *call;
  atomic_store_explicit(&last_site, call->site, memory_order_release);
}

int call_history_read(CallRecord records[HISTORY_LENGTH]) {
  int count = 0;
  for (uint64_t at = recorded; at > 0 && count < HISTORY_LENGTH; at--) {
    records[count++] = call_record_of(&ring[(at - 1) % HISTORY_LENGTH]);
  }
  return count;
}

const char *call_history_last_site(void) { return last_site; }
