// Calls operators without the real dispatcher, which would bring autograd, the back ends and MPI with it.
#include <string.h>

#include "spec/fuzzers/support/harness.h"

void add_result(Call *call, Value value) {
  EXPECT(call->result_count < DDP_MAX_RESULTS);
  call->results[call->result_count++] = value;
}

Tensor *operator_call(const Operator *op, const Value *args, int count, Value *results) {
  Call call = {.op = op, .arg_count = count, .device = DEVICE_CPU};
  memcpy(call.args, args, count * sizeof *args);
  Tensor *first = op->forward ? op->forward(&call) : op->composite(&call);
  if (results && first) {
    *results++ = value_from_tensor(first);
  }
  if (results) {
    memcpy(results, call.results, call.result_count * sizeof *results);
  }
  return first;
}
