#include "distributed/negotiation.h"

#include "comm/collective.h"
#include "comm/progress.h"

// A rank's word on one tensor: flags, and a short check on its form.
enum { WANTS_TO_SEND = 1, IS_ALIVE = 2, IS_GONE = 4, IS_CHANGED = 8, IS_SPARSE = 16, LACKS_SPARE_CORE = 32 };
enum { FLAG_BITS = 8, FINGERPRINT_BITS = 28 };
static const uint64_t FINGERPRINT_MASK = (UINT64_C(1) << FINGERPRINT_BITS) - 1;

void all_reduce_bits(Group *group, const char *call_name, void *data, size_t bytes) {
  Request call = collective_on_host(group, call_name, data, (int64_t)bytes, DTYPE_UINT8, REDUCE_OP_BITWISE_OR);
  collective_run(group, &call);
}

static uint64_t fingerprint(const Replica *replica) {
  const Array *form = &replica->form;
  uint64_t hash = hash_mix(hash_mix(0, form->dtype), replica->device == DEVICE_CPU);
  for (int d = 0; d < form->ndim; d++) {
    hash = hash_mix(hash_mix(hash, (uint64_t)form->shape[d]), form->shape[d] > 1 ? (uint64_t)form->stride[d] : 0);
  }
  return hash & FINGERPRINT_MASK;
}

static uint64_t own_word(Replica *replica) {
  const Tensor *tensor = replica_tensor(replica);
  uint64_t flags = IS_GONE;
  if (tensor) {
    replica_note_form(replica);
    replica_note_change(replica);
    bool is_parameter = replica->kind == REPLICA_PARAMETER;
    bool has_update = is_parameter ? replica->is_reached || replica_holds_unreduced(replica)
                                   : replica->is_changed && tensor->device != DEVICE_META;
    bool is_sparse = is_parameter && (replica->gets_sparse || (tensor->grad && tensor->grad->sparse));
    bool is_paused = replica_is_paused(replica), is_changed = replica->is_changed && (is_parameter || !is_paused);
    bool is_scattered = replica_scatters(replica) && !is_sparse && !replica->gets_graph;
    bool wants_to_send = has_update && !is_paused && !is_scattered && replica->kind != REPLICA_CHECKED_BUFFER;
    flags =
        IS_ALIVE | (wants_to_send ? WANTS_TO_SEND : 0) | (is_changed ? IS_CHANGED : 0) | (is_sparse ? IS_SPARSE : 0);
  }
  uint64_t print = fingerprint(replica);
  return flags | print << FLAG_BITS | (print ^ FINGERPRINT_MASK) << (FLAG_BITS + FINGERPRINT_BITS);
}

static bool forms_differ(uint64_t word) { return (word >> FLAG_BITS) & (word >> (FLAG_BITS + FINGERPRINT_BITS)); }

static void apply_outcome(Replica *replica, uint64_t word) {
  replica->is_everywhere = !(word & IS_GONE);
  // A missing gradient counts as zero, but nothing can stand in for a missing buffer.
  replica->is_sent = (word & WANTS_TO_SEND) && (replica->kind == REPLICA_PARAMETER || replica->is_everywhere);
  replica->may_be_sparse = word & IS_SPARSE;
  replica->must_be_checked = word & IS_CHANGED;
}

// A buffer that all ranks changed alike stays where it is, since the mean of equal values can change their last bit.
// A GPU's would have to be waited for, so it always travels (see buckets.c).
static EqualityCheck own_buffer_value(const Replica *replica, uint64_t word) {
  if (!(word & WANTS_TO_SEND) || replica->device != DEVICE_CPU) {
    return (EqualityCheck){UINT64_MAX, UINT64_MAX};
  }
  DigestItem item = digest_item(replica->tensor, 0);
  return equality_check_of(digest_on_host(&item, 1));
}

// What is or-ed. After the replicas' words comes an EqualityCheck for each buffer that may travel.
typedef struct Payload {
  LossSummary losses;
  uint64_t words[];
} Payload;

uint64_t negotiate(Replicas *replicas, const char *call_name, Negotiation *negotiation) {
  Group *group = replicas->group;
  size_t most_words = 3 * (size_t)replicas->count;
  Payload *payload = pool_allocate(1, sizeof(Payload) + (most_words + (size_t)group->size) * sizeof(uint64_t));
  uint64_t *words = payload->words, of_rank = progress_has_spare_core() ? 0 : LACKS_SPARE_CORE;
  EqualityCheck *values = (EqualityCheck *)(words + replicas->count), *end = values;
  payload->losses = negotiation->losses;
  for (int i = 0; i < replicas->count; i++) {
    words[i] = own_word(replicas->at[i]) | of_rank;
    if (replica_is_sent_buffer(replicas->at[i])) {
      *end++ = own_buffer_value(replicas->at[i], words[i]);
    }
  }
  int64_t length = ((char *)end - (char *)payload) / (int64_t)sizeof(uint64_t);
  Request call = collective_on_host(group, call_name, payload, length, DTYPE_INT64, REDUCE_OP_BITWISE_OR);
  call.share = negotiation->loss_total;
  call.shares = negotiation->loss_totals = (int64_t *)(words + most_words);
  uint64_t number = collective_run(group, &call);
  ASSIGN(replicas->abandoned, NULL);
  negotiation->losses = payload->losses;
  replicas->lacks_spare_core = replicas->count > 0 && (words[0] & LACKS_SPARE_CORE);
  replicas->buffer_forms_differ = false;

  const Replica *different = NULL;
  int kept = 0;
  for (int i = 0; i < replicas->count; i++) {
    Replica *replica = replicas->at[i];
    bool is_alike = replica_is_sent_buffer(replica) && !equality_check_failed(*values++);
    if (!(words[i] & IS_ALIVE)) {
      replica_drop(replica);
      continue;
    }
    apply_outcome(replica, words[i]);
    if (forms_differ(words[i])) {
      different = !different && replica->is_sent ? replica : different;
      replicas->buffer_forms_differ |= replica->kind == REPLICA_CHECKED_BUFFER && replica->must_be_checked;
    } else if (is_alike) {
      replica->is_sent = false;
      replica_mark_equal(replica);
    }
    replicas->at[kept++] = replica;
  }
  replicas->count = kept;
  if (different) {
    fail_with(DDP_ERROR,
              "%s: ranks differ in the dtype, shape, device or memory layout of %s, which on rank %d is %s %s on "
              "%s; convert a wrapped model in the same way on every rank",
              call_name, different->name, group->world_ranks[group->rank], dtype_name(different->form.dtype),
              ints_text((Ints){different->form.shape, different->form.ndim}), device_name(different->device));
  }
  return number;
}
