// Copies with another dtype, device, layout or history.
#include <string.h>

#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"

// The pass converts a gradient to its input's dtype and device.
static void pass_through(const Backward *back) { GIVE(back, 0, back->grad); }

static Tensor *convert_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  Device device = is_given(call->args[2]) ? (Device)call->args[2].integer : input->device;
  if (device == input->device) {
    return converted_copy(input, (DType)call->args[1].integer);
  }
  Tensor *result = tensor_empty_ordered(shape_of(input), (DType)call->args[1].integer, device, input);
  run_copy(result, input);
  return result;
}

OPERATOR(_convert, INTERNAL, "Tensor input, DType dtype, Device? device", "A copy with this dtype and device.",
         .flags = OP_TAKES_DEFERRED, .forward = convert_forward, .backward = pass_through, .split = split_like_input);

static Tensor *converted(Tensor *input, DType dtype, Device device) {
  return input->dtype == dtype && input->device == device ? input : OP(_convert, input, dtype, device);
}

static bool names_device(Value value) {
  return value.kind == DDP_TEXT &&
         (strncmp(value.text, "cpu", 3) == 0 || strncmp(value.text, "cuda", 4) == 0 || strcmp(value.text, "meta") == 0);
}

// The first two arguments after the input may come in either order.
static Tensor *to_composite(Call *call) {
  Tensor *input = call->args[0].tensor;
  DType dtype = input->dtype;
  Device device = input->device;
  for (int i = 1; i <= 2; i++) {
    Value target = call->args[i];
    if (target.kind == DDP_TENSOR) {
      dtype = target.tensor->dtype;
      device = target.tensor->device;
    } else if (names_device(target)) {
      device = device_parse(target.text);
    } else if (target.kind == DDP_TEXT) {
      dtype = dtype_parse(target.text);
    } else if (target.kind == DDP_INTEGER && target.integer >= 0 && target.integer < DTYPE_COUNT) {
      dtype = (DType)target.integer;
    } else {
      REQUIRE(!is_given(target), "expected a dtype, a device or a tensor, such as \"float32\" or \"cpu\"");
    }
  }
  return call->args[4].integer ? OP(_convert, input, dtype, device) : converted(input, dtype, device);
}

OPERATOR(to, DDP_AS_METHOD, "Tensor input, Any? dtype, Any? device, Bool non_blocking = false, Bool copy = false",
         "Converts to a dtype, a device, both, or those of another tensor. It copies only if it must.",
         .flags = OP_ANY_DEVICES | OP_TAKES_DEFERRED, .composite = to_composite, .split = split_like_input);

static Tensor *shorthand_composite(Call *call) { return OP(to, call->args[0], (const char *)call->op->data); }

#define CONVERSION_OPERATOR(id, target) \
  OPERATOR(id, DDP_AS_METHOD, "Tensor input", "The same as to(\"" target "\").", .flags = OP_TAKES_DEFERRED, \
           .composite = shorthand_composite, .data = (target), .split = split_like_input)

CONVERSION_OPERATOR(float, "float32");
CONVERSION_OPERATOR(double, "float64");
CONVERSION_OPERATOR(half, "float16");
CONVERSION_OPERATOR(bfloat16, "bfloat16");
CONVERSION_OPERATOR(long, "int64");
CONVERSION_OPERATOR(int, "int32");
CONVERSION_OPERATOR(byte, "uint8");
CONVERSION_OPERATOR(cpu, "cpu");

static Tensor *cuda_composite(Call *call) {
  Value index = call->args[1];
  return OP(to, call->args[0], is_given(index) ? pool_format("cuda:%lld", (long long)index.integer) : "cuda");
}

OPERATOR(cuda, DDP_AS_METHOD, "Tensor input, Int? device", "Moves to this rank's GPU, or to the numbered one.",
         .composite = cuda_composite, .split = split_like_input);

static Tensor *clone_composite(Call *call) { return OP(_convert, call->args[0], call->args[0].tensor->dtype); }

OPERATOR(clone, DDP_AS_METHOD, "Tensor input", "A copy through which gradients flow.", .flags = OP_TAKES_DEFERRED,
         .composite = clone_composite, .split = split_like_input);

static Tensor *row_major_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  Tensor *result = tensor_empty(shape_of(input), input->dtype, input->device);
  run_copy(result, input);
  return result;
}

OPERATOR(_contiguous, INTERNAL, "Tensor input", "A contiguous copy.", .flags = OP_TAKES_DEFERRED,
         .forward = row_major_forward, .backward = pass_through, .split = split_like_input);

static Tensor *contiguous_composite(Call *call) {
  Tensor *input = call->args[0].tensor;
  return tensor_is_contiguous(input) ? input : OP(_contiguous, input);
}

// A share of one row may be contiguous where the whole is not, and the result would then be the input on that rank
// only.
static bool split_contiguous(Call *call) {
  Tensor whole = whole_description(ARG(0));
  if (tensor_is_contiguous(&whole)) {
    return split_like_input(call);
  }
  return give_result(call, mark_split(OP(_contiguous, ARG(0)), ARG(0)->split));
}

OPERATOR(contiguous, DDP_AS_METHOD, "Tensor input", "The tensor itself if it is row-major in memory, or else a copy.",
         .flags = OP_RESHAPES | OP_TAKES_DEFERRED, .composite = contiguous_composite, .split = split_contiguous);

static Tensor *alias_forward(Call *call) { return tensor_alias(call->args[0].tensor); }

OPERATOR(_alias, INTERNAL, "Tensor input", "A view of the whole tensor.", .flags = OP_VIEW | OP_TAKES_DEFERRED,
         .forward = alias_forward, .backward = pass_through, .split = split_like_input);

OPERATOR(detach, DDP_AS_METHOD, "Tensor input", "The same memory without its history.", .flags = OP_TAKES_DEFERRED,
         .forward = alias_forward, .split = split_like_input);

SHORTHAND_OPERATOR(type_as, "Tensor input, Tensor other", "Converts to the other's dtype and device.",
                   OP(to, ARG(0), ARG(1)), .flags = OP_ANY_DEVICES | OP_TAKES_DEFERRED, .split = split_like_input);
