#include "ops/loss/loss_counts.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "comm/job.h"
#include "dispatch/kernel_calls.h"

Tensor *local_mean_loss(Tensor *loss, int64_t elements, Tensor *counted) {
  if (loss->node && job_world()->size > 1) {
    double count = counted && counted->device == DEVICE_CPU ? read_number(counted) : (double)elements;
    loss->node->loss_count = 1 + (count >= 0 && count < 0x1p53 ? llround(count) : elements);
  }
  return loss;
}

int64_t loss_count_among(Node *const *nodes, int node_count) {
  int64_t share = 0;
  for (int i = 0; i < node_count; i++) {
    if (nodes[i]->loss_count > 0) {
      share += nodes[i]->loss_count - (share > 0);
    }
  }
  return share;
}

void warn_of_unequal_loss_counts(const Group *group, const int64_t *shares) {
  static bool has_warned;
  int first = -1;
  for (int rank = 0; rank < group->size && !has_warned; rank++) {
    first = first < 0 && shares[rank] > 0 ? rank : first;
    has_warned = shares[rank] > 0 && shares[rank] != shares[first];
    if (has_warned && group->rank == first) {
      (void)fprintf(stderr,
                    "ddp-lua: warning: %s%sthe loss is a mean over %" PRId64 " elements on rank %d, but over %" PRId64
                    " on rank %d, and the mean of those means is not the whole batch's; use reduction = "
                    "\"global_mean\", or dist.mean\n",
                    current_call_site() ? current_call_site() : "", current_call_site() ? ": " : "", shares[first] - 1,
                    group->world_ranks[first], shares[rank] - 1, group->world_ranks[rank]);
    }
  }
}
