#include "distributed/sharding/gather.h"

#include "comm/background.h"
#include "comm/collective.h"
#include "comm/job.h"
#include "core/deferral.h"
#include "core/profile.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/shares.h"
#include "distributed/negotiation.h"
#include "distributed/sharding/gather_cache.h"
#include "distributed/sharding/retry.h"
#include "distributed/sharding/transfers.h"
#include "distributed/sharding/use_order.h"

enum { MOST_AHEAD = 8 };

// One whole that is wanted now, or soon.
typedef struct Fetch {
  Tensor *shard, *whole;
  Tensor *share; // As it is sent; NULL if this rank has the whole.
  DType dtype;
} Fetch;

typedef struct Fetches {
  Fetch *at;
  int needed, count; // Those after the needed ones are fetched ahead.
} Fetches;

// Or-ed over the ranks.
typedef struct GatherMessage {
  EqualityCheck changes, ahead;
  uint8_t is_lacking[];
} GatherMessage;

static int64_t largest_bytes; // Of the parameters that have been gathered.

static ShardLabel *label_of(const Tensor *shard) { return &shard->split.partition->label; }

static int64_t whole_bytes(const Fetch *fetch) {
  Tensor whole = whole_description(fetch->shard);
  return whole.numel * dtype_size(fetch->dtype);
}

// With room for the biases and norms around it.
static int64_t layer_bytes(void) { return largest_bytes + largest_bytes / 8; }

// Returns its position, which may be that of an earlier one.
static int add_fetch(Fetches *fetches, Tensor *shard, DType dtype) {
  for (int i = 0; i < fetches->count; i++) {
    if (fetches->at[i].shard == shard && fetches->at[i].dtype == dtype) {
      return i;
    }
  }
  storage_fill(shard->storage);
  fetches->at[fetches->count] = (Fetch){.shard = shard, .dtype = dtype, .whole = gather_cache_find(shard, dtype)};
  return fetches->count++;
}

// ---- Fetching ahead ----

static void add_predicted(Fetches *fetches, Use use) {
  const Replicas *replicas = replicas_of(job_world());
  Device device = fetches->at[0].shard->device;
  bool overlaps = transfers_overlap(device) && (device != DEVICE_CPU || !replicas->lacks_spare_core ||
                                                !job_world()->host_transport->keeps_a_core_busy);
  int64_t room = layer_bytes();
  for (int ahead = 0; overlaps && ahead < MOST_AHEAD; ahead++) {
    use = predicted_after(use);
    const Replica *replica = use.key ? replica_of_shard_id(use.id) : NULL;
    Tensor *shard = replica && replica->tensor->device == device ? replica->tensor : NULL;
    room -= shard ? whole_bytes(&(Fetch){.shard = shard, .dtype = use.dtype}) : 0;
    if (!shard || room < 0) {
      return;
    }
    add_fetch(fetches, shard, use.dtype);
  }
}

// ---- Agreeing and sending ----

static Tensor *share_to_send(const Fetch *fetch) {
  Array layout = shard_layout(&fetch->shard->array, fetch->shard->split.dim, fetch->shard->split.partition->share);
  return in_layout(fetch->shard, &layout, fetch->dtype);
}

// In backward, the gradient of a parameter takes the place of the second.
static void allocate(Fetches *fetches, bool in_backward) {
  int64_t room = (in_backward && fetches->count == fetches->needed ? 1 : 2) * layer_bytes();
  for (int i = 0; i < fetches->count; i++) {
    room -= fetches->at[i].whole ? 0 : whole_bytes(&fetches->at[i]);
  }
  gather_cache_trim(room);
  for (Fetch *fetch = fetches->at; fetch < fetches->at + fetches->count; fetch++) {
    if (!fetch->whole) {
      fetch->share = share_to_send(fetch);
      fetch->whole = gathered_new(fetch->shard, fetch->dtype);
    }
  }
}

static void require_changed_alike(const Fetches *fetches) {
  EqualityCheck *checks = pool_allocate((size_t)fetches->needed, sizeof *checks);
  for (int i = 0; i < fetches->needed; i++) {
    checks[i] = equality_check_of(label_of(fetches->at[i].shard)->changes);
  }
  all_reduce_bits(job_world(), "the replica check", checks, (size_t)fetches->needed * sizeof *checks);
  for (int i = 0; i < fetches->needed; i++) {
    ShardLabel *label = label_of(fetches->at[i].shard);
    if (equality_check_failed(checks[i])) {
      label->changes = 0;
      fail("the ranks changed %s, or its gradient, differently. It is sharded, so it now holds rows of each rank's "
           "version; make the same change on every rank, with the same values",
           label->name);
    }
  }
}

static const GatherMessage *agree(const Fetches *fetches, const char *site) {
  size_t bytes = sizeof(GatherMessage) + (size_t)fetches->needed + MOST_AHEAD;
  GatherMessage *message = pool_allocate(1, bytes);
  uint64_t identity = 0, changes = 0, ahead = 0;
  for (int i = 0; i < fetches->count; i++) {
    const Fetch *fetch = &fetches->at[i];
    uint64_t *hash = i < fetches->needed ? &identity : &ahead;
    *hash = hash_mix(hash_mix(*hash, label_of(fetch->shard)->id), fetch->dtype);
    changes = i < fetches->needed ? hash_mix(changes, label_of(fetch->shard)->changes) : changes;
    message->is_lacking[i] = fetch->share != NULL;
  }
  message->changes = equality_check_of(changes);
  message->ahead = equality_check_of(ahead);
  Request call = collective_on_host(job_world(), "", message, (int64_t)bytes, DTYPE_UINT8, REDUCE_OP_BITWISE_OR);
  sign_for_shard(&call, "use of", fetches->at[0].whole, label_of(fetches->at[0].shard));
  call.signature.identity = identity;
  call.site = site;
  collective_run(job_world(), &call);
  if (equality_check_failed(message->changes)) {
    require_changed_alike(fetches);
  }
  return message;
}

static void transfer(const Fetch *fetch, const char *site, bool is_ahead) {
  Tensor *share = fetch->share;
  if (!share) { // Only other ranks lack it.
    share = share_to_send(fetch);
    storage_wait(fetch->whole->storage);
    storage_fill_readers(fetch->whole->storage);
  }
  Request call = all_gather_request(fetch->whole, share, fetch->shard->split);
  call.site = site;
  if (is_ahead) {
    background_start(job_world(), &call, &(BackgroundWork){.source = share, .destination = fetch->whole});
  } else {
    collective_run(job_world(), &call);
  }
  if (fetch->share && fetch->shard->is_parameter) {
    gather_cache_add(fetch->whole);
  }
}

static void gather(WantedWhole *wanted, int count, const char *site, bool in_backward) {
  size_t mark = pool_mark();
  if (profile_is_on()) {
    const char *name = label_of(wanted[0].shard)->name;
    profile_enter((ProfileLabel){DDP_PROFILE_OPERATOR, "gather of a shard", site, profile_layer(), name, NULL}, false);
  }
  Fetches fetches = {.at = pool_allocate((size_t)count + MOST_AHEAD, sizeof(Fetch))};
  int *positions = pool_allocate((size_t)count, sizeof *positions);
  for (int i = 0; i < count; i++) {
    positions[i] = add_fetch(&fetches, wanted[i].shard, wanted[i].dtype);
  }
  fetches.needed = fetches.count;
  Use *uses = pool_allocate((size_t)fetches.needed, sizeof *uses), use = latest_use();
  for (int i = 0; i < fetches.needed; i++) {
    const Fetch *fetch = &fetches.at[i];
    use = uses[i] = use_after(use, label_of(fetch->shard)->id, fetch->dtype, in_backward);
    largest_bytes = whole_bytes(fetch) > largest_bytes ? whole_bytes(fetch) : largest_bytes;
  }
  add_predicted(&fetches, use);
  allocate(&fetches, in_backward);

  const GatherMessage *message = agree(&fetches, site);
  for (int i = 0; i < (equality_check_failed(message->ahead) ? fetches.needed : fetches.count); i++) {
    if (message->is_lacking[i]) {
      transfer(&fetches.at[i], site, i >= fetches.needed);
    }
    if (i < fetches.needed) {
      storage_wait(fetches.at[i].whole->storage);
      note_use(uses[i]);
    }
  }
  for (int i = 0; i < count; i++) {
    wanted[i].whole = retain(fetches.at[positions[i]].whole);
  }
  pool_drain(mark);
  for (int i = 0; i < count; i++) {
    pool_adopt(wanted[i].whole);
  }
}

static void require_other_ranks(const Tensor *shard) {
  REQUIRE(!job_is_solo(),
          "%s is sharded over all ranks, so it cannot be used inside dist.solo; do this on every rank, or take the "
          "whole with dist.cat on every rank beforehand",
          label_of(shard)->name);
}

static bool takes_from_earlier_attempt(WantedWhole *wanted, int count) {
  for (int i = 0; i < count; i++) {
    wanted[i].whole = retry_take();
    if (!wanted[i].whole || !is_gathered_from(wanted[i].whole, wanted[i].shard, wanted[i].dtype)) {
      return false;
    }
  }
  gather_cache_trim(0);
  return true;
}

void gather_for_operator(WantedWhole *wanted, int count) {
  require_other_ranks(wanted[0].shard);
  if (takes_from_earlier_attempt(wanted, count)) {
    return;
  }
  before_split_collective();
  uint64_t sent_before = collectives_started();
  gather(wanted, count, current_call_site(), false);
  for (int i = 0; i < count; i++) {
    retry_keep(wanted[i].whole);
  }
  retry_spared_calls += collectives_started() - sent_before;
}

void gather_for_backward(WantedWhole *wanted, int count, const char *site) {
  require_other_ranks(wanted[0].shard);
  gather(wanted, count, site ? site : current_call_site(), true);
}

Tensor *gather_copy(Tensor *shard) {
  Array layout = shard_layout(&shard->array, shard->split.dim, shard->split.partition->size);
  Tensor *whole = tensor_with_layout(&layout, shard->dtype, shard->device);
  if (shard->device != DEVICE_META) {
    require_other_ranks(shard);
    before_split_collective();
    Fetch fetch = {.shard = shard, .whole = whole, .dtype = shard->dtype};
    fetch.share = share_to_send(&fetch);
    agree(&(Fetches){&fetch, 1, 1}, current_call_site());
    Request call = all_gather_request(whole, fetch.share, shard->split);
    collective_run(job_world(), &call);
  }
  return whole;
}

void gather_forget(void) {
  gather_cache_trim(0);
  restart_uses();
}
