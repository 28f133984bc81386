#include "dispatch/profiling.h"

#include "core/profile.h"

enum { MOST_INPUTS_SHOWN = 3 };

static const char *input_text(const Value *value) {
  Tensors tensors = tensors_in(value);
  if (tensors.count != 1) {
    return pool_format("%d tensors", tensors.count);
  }
  Tensor whole = whole_description(tensors.at[0]);
  return whole.dtype == DTYPE_FLOAT32 ? ints_text(shape_of(&whole)) : tensor_text(&whole);
}

void profile_operator_call(const Operator *op, const Value *args, int count) {
  const char *inputs = NULL;
  for (int arg = 0, shown = 0; arg < count && shown < MOST_INPUTS_SHOWN; arg++) {
    if (tensors_in(&args[arg]).count > 0) {
      inputs = shown++ ? pool_format("%s %s", inputs, input_text(&args[arg])) : input_text(&args[arg]);
    }
  }
  profile_enter((ProfileLabel){DDP_PROFILE_OPERATOR, op->name, current_call_site(), profile_layer(), inputs, NULL},
                false);
}
