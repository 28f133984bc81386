#include "comm/signature.h"

#include <string.h>
#include <xxhash.h>

Signature signature_of(const char *name, const Tensor *tensor) {
  Signature signature = {.root = -1};
  memcpy(signature.name, name, strnlen(name, NAME_BYTES - 1));
  if (tensor) {
    signature.has_tensor = true;
    signature.dtype = (uint8_t)tensor->dtype;
    signature.ndim = (uint8_t)tensor->ndim;
    signature.on_gpu = tensor->device != DEVICE_CPU;
    memcpy(signature.shape, tensor->shape, (size_t)tensor->ndim * sizeof(int64_t));
  }
  return signature;
}

_Static_assert(sizeof(Signature) == offsetof(Signature, unused) + sizeof((Signature){0}.unused), "it has no padding");

uint64_t signature_hash(const Signature *signature) {
  size_t skipped = signature->is_point_to_point ? NAME_BYTES : 0;
  return XXH3_64bits((const char *)signature + skipped, sizeof *signature - skipped);
}

void site_copy(char copy[SITE_BYTES], const char *site) {
  const char *text = site ? site : "";
  size_t length = strlen(text);
  size_t kept = length < SITE_BYTES ? length : SITE_BYTES - 1;
  memcpy(copy, text + length - kept, kept + 1);
}

const char *ranks_text(const bool *is_listed, int ranks) {
  const char *list = "";
  int count = 0;
  for (int first = 0; first < ranks; first++) {
    if (!is_listed[first] || (first > 0 && is_listed[first - 1])) {
      continue;
    }
    int last = first;
    while (last + 1 < ranks && is_listed[last + 1]) {
      last++;
    }
    const char *run = last > first ? pool_format("%d-%d", first, last) : pool_format("%d", first);
    list = pool_format("%s%s%s", list, count > 0 ? ", " : "", run);
    count += last - first + 1;
  }
  return pool_format("%s %s", count == 1 ? "rank" : "ranks", list);
}

const char *members_text(const bool *is_listed, const int *world_ranks, int ranks) {
  int span = world_ranks[ranks - 1] + 1;
  bool *in_world = pool_allocate((size_t)span, sizeof(bool));
  for (int rank = 0; rank < ranks; rank++) {
    in_world[world_ranks[rank]] = is_listed[rank];
  }
  return ranks_text(in_world, span);
}

const char *signature_text(const Signature *signature, const int *world_ranks, bool with_bytes) {
  const char *text = signature->name;
  if (signature->root >= 0) {
    text = pool_format("%s from rank %d", text, world_ranks ? world_ranks[signature->root] : signature->root);
  }
  if (signature->has_tensor) {
    text = pool_format("%s %s %s", text, dtype_name((DType)signature->dtype),
                       ints_text((Ints){signature->shape, signature->ndim}));
  } else if (with_bytes) {
    text = pool_format("%s (%lld bytes)", text, (long long)signature->bytes);
  }
  if (signature->on_split) {
    text = pool_format("%s of a split tensor", text);
  }
  if (signature->on_gpu) {
    text = pool_format("%s on cuda", text);
  }
  if (signature->origin) {
    text = pool_format("backward of collective %llu, %s", (unsigned long long)signature->origin, text);
  }
  return text;
}

static bool is_same_row(const Message *first, const Message *second) {
  return memcmp(&first->signature, &second->signature, sizeof(Signature)) == 0 &&
         strcmp(first->site, second->site) == 0;
}

static int widest(int width, const char *text) { return (int)strlen(text) > width ? (int)strlen(text) : width; }

const char *mismatch_report(uint64_t number, const Message *messages, const int *world_ranks, int ranks) {
  struct {
    const char *ranks, *call, *site;
  } *rows = pool_allocate((size_t)ranks, sizeof *rows);
  bool *is_shown = pool_allocate((size_t)ranks, sizeof(bool));
  bool *is_in_row = pool_allocate((size_t)ranks, sizeof(bool));
  bool names_agree = true;
  for (int rank = 1; rank < ranks; rank++) {
    names_agree &= strcmp(messages[rank].signature.name, messages[0].signature.name) == 0;
  }

  int row_count = 0, ranks_width = 0, call_width = 0;
  for (int first = 0; first < ranks; first++) {
    if (is_shown[first]) {
      continue;
    }
    for (int rank = 0; rank < ranks; rank++) {
      is_in_row[rank] = is_same_row(&messages[first], &messages[rank]);
      is_shown[rank] |= is_in_row[rank];
    }
    rows[row_count].ranks = members_text(is_in_row, world_ranks, ranks);
    rows[row_count].call = signature_text(&messages[first].signature, world_ranks, names_agree);
    rows[row_count].site = messages[first].site;
    ranks_width = widest(ranks_width, rows[row_count].ranks);
    call_width = widest(call_width, rows[row_count].call);
    row_count++;
  }

  const char *report = pool_format("ranks disagree on collective %llu:\n", (unsigned long long)number);
  for (int row = 0; row < row_count; row++) {
    bool has_site = rows[row].site[0] != '\0';
    report = pool_format("%s  %-*s  %-*s%s%s\n", report, ranks_width, rows[row].ranks, has_site ? call_width : 0,
                         rows[row].call, has_site ? "   " : "", rows[row].site);
  }
  if (messages[0].signature.is_point_to_point || messages[1].signature.is_point_to_point) {
    return pool_format(
        "%sA send meets the other rank's next recv, and the two must have the same shape, dtype, kind of "
        "device and tag. Gradients travel the other way, unless what was sent is detached.",
        report);
  }
  for (int rank = 0; rank < ranks; rank++) {
    if (messages[rank].signature.on_shard) {
      return pool_format(
          "%sUsing or reading what is sharded is a collective, so all ranks must use the same parameters, in the same "
          "order. For a model whose ranks take different branches, give nn.DDP shard = \"gradients\".",
          report);
    }
  }
  for (int rank = 1; rank < ranks; rank++) {
    Signature other = messages[rank].signature;
    other.parts_hash = messages[0].signature.parts_hash;
    if (other.parts_hash != messages[rank].signature.parts_hash &&
        signature_hash(&other) == signature_hash(&messages[0].signature)) {
      return pool_format("%sRanks %d and %d differ in which rank holds which rows, so they mean different tensors.",
                         report, world_ranks[0], world_ranks[rank]);
    }
  }
  for (int rank = 0; rank < ranks; rank++) {
    if (messages[rank].signature.takes_batch) {
      return pool_format(
          "%sAll ranks take each global batch together, and make the same collectives on it, so none may skip a batch, "
          "as after an error that pcall caught. Reading a split tensor is such a collective; for this rank's rows "
          "alone, use data.share(x). For a loader on one rank, use dist.solo.",
          report);
    }
  }
  for (int rank = 0; rank < ranks; rank++) {
    if (messages[rank].signature.on_split) {
      return pool_format(
          "%sReading, printing or reducing a split tensor is a collective, so every rank must do it, in the "
          "same order. For this rank's rows alone, use data.share(x).",
          report);
    }
  }
  return pool_format("%sEvery rank must call the same collectives in the same order. For work on one rank, "
                     "use dist.solo.",
                     report);
}
