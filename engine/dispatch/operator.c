#include "dispatch/operator.h"

#include <string.h>

void add_result(Call *call, Value value) {
  // The returned result needs a place too, and so does the nil that ends them.
  REQUIRE(call->result_count < DDP_MAX_RESULTS - 2, "%s has too many results", call->op->name);
  call->results[call->result_count++] = value;
}

void save(Call *call, int slot, Tensor *tensor) {
  while (call->saved_count <= slot) {
    call->saved[call->saved_count++] = NULL;
  }
  call->saved[slot] = tensor;
}

bool wants_grad(const Call *call, int arg) {
  Tensors tensors = tensors_in(&call->args[arg]);
  for (int i = 0; call->recording && i < tensors.count; i++) {
    if (tensors.at[i]->requires_grad) {
      return true;
    }
  }
  return false;
}

void call_run(Call *call, Tensor *(*function)(Call *call)) {
  call->result_count = 0;
  call->saved_count = 0;
  bool took_deferred = modes.takes_deferred;
  modes.takes_deferred = call->op->flags & OP_TAKES_DEFERRED;
  Tensor *first = function(call);
  modes.takes_deferred = took_deferred;
  if (first) {
    memmove(call->results + 1, call->results, (size_t)call->result_count * sizeof(Value));
    call->results[0] = value_from_tensor(first);
    call->result_count++;
  }
}
