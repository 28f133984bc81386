#include "comm/summary.h"

#include <string.h>

#include "comm/transport/reduce.h"

static int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

static void merge_payloads(Summary *lower, const Summary *higher, const Transfer *carried) {
  if (lower->payload_bytes == 0) {
    lower->payload_bytes = higher->payload_bytes;
    memcpy(lower->payload, higher->payload, (size_t)higher->payload_bytes);
  } else if (carried->op != REDUCE_OP_BROADCAST && lower->payload_bytes == higher->payload_bytes) {
    Transfer partial = {.dtype = carried->dtype, .op = carried->op == REDUCE_OP_MEAN ? REDUCE_OP_SUM : carried->op};
    reduce_sources(&partial, lower->payload, (const void *[]){lower->payload, higher->payload}, 2,
                   lower->payload_bytes);
  }
}

void summary_merge(Summary *lower, const Summary *higher, const Transfer *carried) {
  lower->flags |= higher->flags | (lower->hash != higher->hash ? SUMMARY_CALLS_DIFFER : 0);
  for (int generator = 0; generator < GENERATORS; generator++) {
    lower->flags |= lower->digests[generator] != higher->digests[generator] ? SUMMARY_STREAM_DIFFERS << generator : 0;
  }
  lower->total_share += higher->total_share;
  lower->least_share = lesser(lower->least_share, higher->least_share);
  lower->largest_share = higher->largest_share > lower->largest_share ? higher->largest_share : lower->largest_share;
  lower->callers += higher->callers;
  lower->ready_on_all = (int32_t)lesser(lower->ready_on_all, higher->ready_on_all);
  lower->ready_on_callers = (int32_t)lesser(lower->ready_on_callers, higher->ready_on_callers);
  if (carried) {
    merge_payloads(lower, higher, carried);
  }
}
