#include "comm/transport/transport.h"

Progress transport_advance_in_parts(Transport *self, Transfer *transfer, int ranks,
                                    Progress (*advance)(Transport *self, Transfer *transfer)) {
  if (transfer->op != REDUCE_OP_GATHER) {
    return advance(self, transfer);
  }
  Transfer part = *transfer;
  part.op = REDUCE_OP_BROADCAST;
  part.root = transfer->next_part;
  part.count = transfer->parts[part.root];
  for (int rank = 0; rank < part.root; rank++) {
    part.destination = (char *)part.destination + transfer->parts[rank] * dtype_size(part.dtype);
  }
  Progress progress = part.count > 0 ? advance(self, &part) : PROGRESS_FINISHED;
  if (progress != PROGRESS_FINISHED) {
    return progress;
  }
  transfer->next_part = (part.root + 1) % ranks;
  return transfer->next_part == 0 ? PROGRESS_FINISHED : PROGRESS_MOVED;
}
