#include "dispatch/autocast.h"

#include <stdlib.h>

#include "backend/convolution.h"
#include "core/deferral.h"
#include "core/profile.h"
#include "dispatch/frozen_weights.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"

bool autocast_is_on;

// ---- The copies of weights ----

enum { BUCKETS = 512 };

typedef struct Kept {
  struct Kept *next;
  Tensor *source; // Owned. An alias, since the weight itself may be given other memory.
  Tensor *copy;   // Owned.
  uint64_t version;
} Kept;

static Kept *buckets[BUCKETS];
static int64_t kept_elements, kept_after_sweep;

static bool is_stale(const Kept *kept) { return kept->version != kept->source->storage->version; }
static bool is_useless(const Kept *kept) { return is_stale(kept) || kept->source->storage->object.references == 1; }

static void drop(Kept **link) {
  Kept *kept = *link;
  *link = kept->next;
  kept_elements -= kept->copy->numel;
  release(kept->source);
  release(kept->copy);
  free(kept);
}

static void sweep(bool drops_all) {
  for (int bucket = 0; bucket < BUCKETS && kept_elements > 0; bucket++) {
    for (Kept **link = &buckets[bucket]; *link;) {
      if (drops_all || is_useless(*link)) {
        drop(link);
      } else {
        link = &(*link)->next;
      }
    }
  }
  kept_after_sweep = kept_elements;
}

// The latest input of a linear layer, which others often take too, as the projections of attention do.
static struct {
  Tensor *copy; // Owned.
  const void *data;
  DType dtype;
  uint64_t storage_id, version;
} latest;

void autocast_forget_weights(void) {
  sweep(true);
  ASSIGN(latest.copy, NULL);
}

static bool is_same_window(const Tensor *first, const Tensor *second) {
  return first->storage == second->storage && first->data == second->data && first->dtype == second->dtype &&
         ints_equal(shape_of(first), shape_of(second)) && ints_equal(strides_of(first), strides_of(second));
}

static Tensor *new_copy(Tensor *source, DType dtype, bool channels_last) {
  Tensor *copy = channels_last ? tensor_empty_channels_last(shape_of(source), dtype, source->device)
                               : tensor_empty_like(source, dtype);
  run_copy(copy, source);
  return copy;
}

static Tensor *kept_copy(Tensor *weight, bool channels_last) {
  Kept **bucket = &buckets[weight->storage->id % BUCKETS];
  for (Kept **link = bucket; *link;) {
    if (is_stale(*link)) {
      drop(link);
    } else if (is_same_window((*link)->source, weight)) {
      return (*link)->copy;
    } else {
      link = &(*link)->next;
    }
  }
  // A region may last for a whole training, in which leaves come and go.
  if (kept_elements > 2 * kept_after_sweep) {
    sweep(false);
  }
  Tensor *copy = new_copy(weight, DTYPE_BFLOAT16, channels_last), *source = tensor_alias(weight);
  Kept *kept = checked_calloc(1, sizeof *kept);
  *kept = (Kept){*bucket, retain(source), retain(copy), weight->storage->version};
  *bucket = kept;
  kept_elements += copy->numel;
  return copy;
}

// A view counts too, such as the transpose of a tied weight.
static bool is_weight(const Tensor *tensor) {
  const Tensor *base = tensor->base ? tensor->base : tensor;
  return tensor->numel > 0 && (base->is_parameter || (base->requires_grad && !base->node));
}

// ---- Converting ----

static Tensor *shared_copy(Tensor *input) {
  if (!latest.copy || latest.data != input->data || latest.dtype != input->dtype ||
      latest.storage_id != input->storage->id || latest.version != input->storage->version ||
      !tensor_same_layout(latest.copy, input)) {
    ASSIGN(latest.copy, NULL);
    latest.copy = retain(new_copy(input, DTYPE_BFLOAT16, false));
    latest.data = input->data;
    latest.dtype = input->dtype;
    latest.storage_id = input->storage->id;
    latest.version = input->storage->version;
  }
  return tensor_alias(latest.copy);
}

// Filters get the layout that a convolution's kernels prefer. Only linear shares its input's copy, since another
// operator might hand that to the script.
typedef enum Use { ANY_USE, AS_FILTERS, AS_LINEAR_INPUT } Use;

static Tensor *copy_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  DType dtype = (DType)call->args[1].integer;
  Use use = (Use)call->args[2].integer;
  if (dtype != DTYPE_BFLOAT16) {
    return converted_copy(input, dtype);
  }
  storage_fill(input->storage);
  bool channels_last =
      use == AS_FILTERS && input->ndim == 4 && backend_for(input->device)->convolution->prefers_channels_last_weights;
  if (!is_weight(input)) {
    return use == AS_LINEAR_INPUT && tensor_is_dense(input) ? shared_copy(input)
                                                            : new_copy(input, dtype, channels_last);
  }
  Tensor *frozen = frozen_weight_as_bfloat16(input);
  return frozen ? frozen : tensor_alias(kept_copy(input, channels_last));
}

static void copy_backward(const Backward *back) { GIVE(back, 0, back->grad); }

OPERATOR(_autocast_copy, INTERNAL, "Tensor input, DType dtype, Int use",
         "A copy with this dtype, which nothing may change.", .flags = OP_TAKES_DEFERRED, .forward = copy_forward,
         .backward = copy_backward, .split = split_like_input);

static bool is_eligible(const Tensor *tensor) {
  return dtype_is_real(tensor->dtype) && tensor->dtype != DTYPE_FLOAT64 && !tensor->is_number;
}

static Tensor *recorded_copy(const Operator *op, Tensor *tensor, DType dtype, Use use) {
  Tensor *copy = op->flags & OP_TAKES_DEFERRED ? OP_DEFERRING(_autocast_copy, tensor, dtype, use)
                                               : OP(_autocast_copy, tensor, dtype, use);
  if (copy->node) {
    copy->node->takes_float32 = tensor->dtype == DTYPE_FLOAT32;
  }
  return copy;
}

static Tensor *converted(const Operator *op, Tensor *tensor, DType dtype, Use use) {
  if (!is_eligible(tensor) || tensor->dtype == dtype) {
    return tensor;
  }
  if (!profile_is_on()) {
    return recorded_copy(op, tensor, dtype, use);
  }
  size_t mark = pool_mark();
  const char *detail = pool_format("%s to %s", ints_text(shape_of(tensor)), dtype_name(dtype));
  profile_enter((ProfileLabel){DDP_PROFILE_OPERATOR, "autocast", current_call_site(), profile_layer(), detail, NULL},
                false);
  Tensor *copy = recorded_copy(op, tensor, dtype, use);
  profile_await_devices();
  retain(copy);
  pool_drain(mark);
  return pool_adopt(copy);
}

static DType widest_dtype(const Call *call) {
  DType widest = DTYPE_BOOL;
  for (int arg = 0; arg < call->arg_count; arg++) {
    Tensors tensors = tensors_in(&call->args[arg]);
    for (int i = 0; i < tensors.count; i++) {
      widest = is_eligible(tensors.at[i]) ? dtype_promote(widest, tensors.at[i]->dtype) : widest;
    }
  }
  return widest;
}

bool autocast_spares_filters(const Tensor *input, const Tensor *weight) {
  const ConvolutionKernels *kernels = backend_for(weight->device)->convolution;
  return autocast_is_on && input->dtype == DTYPE_BFLOAT16 && weight->dtype == DTYPE_FLOAT32 &&
         kernels->rounds_weights && kernels->rounds_weights();
}

void autocast_arguments(Call *call) {
  int flags = call->op->flags;
  DType dtype = flags & OP_AUTOCAST_BFLOAT16  ? DTYPE_BFLOAT16
                : flags & OP_AUTOCAST_FLOAT32 ? DTYPE_FLOAT32
                                              : widest_dtype(call);
  for (Value *arg = call->args; arg < call->args + call->arg_count; arg++) {
    bool is_filters = (flags & OP_AUTOCAST_FILTERS) && arg == call->args + 1;
    if (is_filters && autocast_spares_filters(ARG(0), ARG(1))) {
      continue;
    }
    if (arg->kind == DDP_TENSOR) {
      Use use = is_filters ? AS_FILTERS : call->op == OP_NAMED(linear) && arg == call->args ? AS_LINEAR_INPUT : ANY_USE;
      arg->tensor = converted(call->op, arg->tensor, dtype, use);
    } else if (arg->kind == DDP_TENSORS) {
      Tensor **copies = pool_allocate((size_t)arg->count, sizeof(Tensor *));
      for (int i = 0; i < arg->count; i++) {
        copies[i] = converted(call->op, arg->tensors[i], dtype, ANY_USE);
      }
      arg->tensors = copies;
    }
  }
}

static Tensor *set_autocast_command(Call *call) {
  autocast_is_on = call->args[0].integer;
  if (!call->args[1].integer) {
    autocast_forget_weights();
  }
  return NULL;
}

COMMAND(set_autocast, "Bool enabled, Bool keeps_weights", "Switches mixed precision on or off.", set_autocast_command);
