// Whether a wrapped tensor has anything left to send. A checkpoint keeps that, because a mean of equal values that is
// taken once too often can change their last bit.
#include "distributed/replicas.h"

#include "distributed/replica_check.h"

bool ddp_replica_is_settled(const ddp_tensor *key) {
  Replica *replica = replica_of(key);
  if (!replica || !replica_tensor(replica)) {
    return false;
  }
  if (replica->kind == REPLICA_PARAMETER) {
    return !replica_holds_unreduced(replica);
  }
  return !replica->is_changed && stamp_is_current(replica->seen, replica->tensor);
}

void ddp_replica_settle(const ddp_tensor *key) {
  Replica *replica = replica_of(key);
  if (!replica || !replica_tensor(replica)) {
    return;
  }
  if (replica->kind != REPLICA_PARAMETER) {
    replica_mark_equal(replica);
  } else if (replica->tensor->grad) {
    replica_mark_reduced(replica);
  }
}

double ddp_replica_check_seconds(void) { return replica_check_seconds(); }
