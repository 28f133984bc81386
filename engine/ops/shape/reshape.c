// Operators that give the same elements, in the same order, another shape.
#include <inttypes.h>

#include "dispatch/dims.h"
#include "dispatch/kernel_calls.h"
#include "dispatch/placement/rules.h"
#include "ops/shape/split_reshape.h"

// Sizes of 0 are left out on both sides, so that an empty share of a batch reshapes like a full one.
static Ints infer_shape(const Tensor *input, Ints asked, int64_t *sizes) {
  REQUIRE(asked.count <= MAX_DIMS, "shape %s has more than %d dimensions", ints_text(asked), MAX_DIMS);
  int unknown = -1;
  for (int d = 0; d < asked.count; d++) {
    REQUIRE(asked.at[d] >= 0 || (asked.at[d] == -1 && unknown < 0),
            "shape %s may hold one -1, and no other negative size", ints_text(asked));
    unknown = asked.at[d] == -1 ? d : unknown;
    sizes[d] = asked.at[d] == -1 ? 1 : asked.at[d];
  }
  Ints shape = {sizes, asked.count};
  int64_t known = shape_numel(shape);
  if (unknown >= 0 && known) {
    sizes[unknown] = input->numel / known;
  } else if (unknown >= 0) {
    int64_t have = 1, given = 1;
    for (int d = 0; d < MAX_DIMS; d++) {
      have *= d < input->ndim && input->shape[d] ? input->shape[d] : 1;
      given *= d < shape.count && sizes[d] ? sizes[d] : 1;
    }
    REQUIRE(have % given == 0, "cannot infer the -1 in shape %s from %s", ints_text(asked), ints_text(shape_of(input)));
    sizes[unknown] = have / given;
  }
  REQUIRE(shape_numel(shape) == input->numel, "shape %s does not fit the %" PRId64 " elements of %s", ints_text(asked),
          input->numel, ints_text(shape_of(input)));
  return shape;
}

static void restore_shape(const Backward *back) { GIVE(back, 0, OP(reshape, back->grad, input_shape(back, 0))); }

static Tensor *reshape_view_forward(Call *call) {
  return tensor_window(call->args[0].tensor, ints_of(call->args[1]), ints_of(call->args[2]), 0);
}

OPERATOR(_reshape_view, INTERNAL, "Tensor input, Ints shape, Ints strides", "A reshape that needs no copy.",
         .flags = OP_VIEW | OP_TAKES_DEFERRED, .forward = reshape_view_forward, .backward = restore_shape);

static Tensor *reshape_copy_forward(Call *call) {
  Tensor *input = call->args[0].tensor;
  Tensor *result = tensor_empty(ints_of(call->args[1]), input->dtype, input->device);
  run_copy(tensor_over(result->storage, 0, shape_of(input), input->dtype), input);
  return result;
}

OPERATOR(_reshape_copy, INTERNAL, "Tensor input, Ints shape", "A reshape into new memory.", .flags = OP_TAKES_DEFERRED,
         .forward = reshape_copy_forward, .backward = restore_shape);

// Returns NULL where no strides can express it.
static Tensor *view_or_null(Tensor *input, Ints shape) {
  int64_t strides[MAX_DIMS];
  return tensor_view_strides(input, shape, strides) ? OP(_reshape_view, input, shape, ((Ints){strides, shape.count}))
                                                    : NULL;
}

static Tensor *reshaped(Tensor *input, Ints shape) {
  if (is_split(input) && modes.placement == ON_WHOLE) {
    return OP(reshape, input, shape);
  }
  Tensor *view = view_or_null(input, shape);
  return view ? view : OP(_reshape_copy, input, shape);
}

static Tensor *reshape_composite(Call *call) {
  int64_t sizes[MAX_DIMS];
  return reshaped(call->args[0].tensor, infer_shape(call->args[0].tensor, ints_of(call->args[1]), sizes));
}

static bool split_reshape(Call *call) {
  Tensor *input = ARG(0), whole = whole_description(input);
  int64_t sizes[MAX_DIMS], strides[MAX_DIMS];
  Ints shape = infer_shape(&whole, ints_of(call->args[1]), sizes);
  Split split = split_after_reshape(input, shape);
  bool is_view = tensor_view_strides(&whole, shape, strides), may_copy = call->op == OP_NAMED(reshape);
  if (!split.partition) {
    Tensor *moved = redistributed_reshape(input, shape);
    return moved && give_result(call, is_view || !may_copy ? as_view_of(moved, input) : moved);
  }
  sizes[split.dim] = split.partition->share;
  // A share of one row can be viewed where the whole cannot, and only that rank would then see later changes.
  if (!is_view && may_copy) {
    return give_result(call, mark_split(OP(_reshape_copy, input, shape), split));
  }
  call->args[1] = value_from_ints(shape);
  run_on_shares(call, input->split);
  return mark_results(call, split);
}

OPERATOR(reshape, DDP_AS_METHOD, "Tensor input, Shape... shape", "A view with this shape if possible, or else a copy.",
         .flags = OP_RESHAPES | OP_TAKES_DEFERRED, .composite = reshape_composite, .split = split_reshape);

// With more than four dimensions, the channels may have been split into groups.
static bool has_channels_innermost(const Tensor *tensor) {
  bool is_grouped = tensor->ndim > 4 && tensor->stride[2] == 1;
  return tensor->ndim >= 3 && (tensor->stride[1] == 1 || is_grouped) && !tensor_is_contiguous(tensor);
}

// The engine, not the user, chose to put channels last, so that must not make a view fail.
static Tensor *view_composite(Call *call) {
  Tensor *input = call->args[0].tensor;
  int64_t sizes[MAX_DIMS];
  Ints shape = infer_shape(input, ints_of(call->args[1]), sizes);
  Tensor *view = view_or_null(input, shape);
  if (view) {
    return view;
  }
  REQUIRE(input->storage->channels_last.channels || has_channels_innermost(input->base ? input->base : input) ||
              !modes.grad_enabled,
          "a tensor of shape %s with strides %s cannot be viewed as %s; use reshape", ints_text(shape_of(input)),
          ints_text(strides_of(input)), ints_text(shape));
  Tensor *copy = OP(_reshape_copy, input, shape);
  storage_link(copy->storage, input->storage);
  return copy;
}

OPERATOR(view, DDP_AS_METHOD, "Tensor input, Shape... shape", "The same memory with another shape. One size may be -1.",
         .flags = OP_TAKES_DEFERRED, .composite = view_composite, .split = split_reshape);

static Tensor *flatten_composite(Call *call) {
  Tensor seen = seen_by_script(ARG(0)), *input = &seen;
  int first = wrap_dim(call->args[1].integer, input->ndim), last = wrap_dim(call->args[2].integer, input->ndim);
  REQUIRE(first <= last, "start_dim %d comes after end_dim %d", first + 1, last + 1);
  int64_t sizes[MAX_DIMS] = {1};
  int count = input->ndim ? 0 : 1;
  for (int d = 0; d < input->ndim; d++) {
    if (d > first && d <= last) {
      sizes[count - 1] *= input->shape[d];
    } else {
      sizes[count++] = input->shape[d];
    }
  }
  return reshaped(ARG(0), (Ints){sizes, count});
}

OPERATOR(flatten, DDP_AS_METHOD, "Tensor input, Dim start_dim = 1, Dim end_dim = -1", "Merges a range of dimensions.",
         .flags = OP_RESHAPES | OP_TAKES_DEFERRED, .composite = flatten_composite, .split = split_decomposes);

SHORTHAND_OPERATOR(ravel, "Tensor input", "All the elements, as a contiguous vector.",
                   OP(contiguous, OP(flatten, ARG(0))), .flags = OP_RESHAPES, .split = split_decomposes);

static Tensor *unflatten_composite(Call *call) {
  Ints shape = seen_shape(ARG(0)), asked = ints_of(call->args[2]);
  REQUIRE(shape.count > 0 && asked.count > 0 && shape.count + asked.count - 1 <= MAX_DIMS,
          "a dimension of shape %s cannot become %s", ints_text(shape), ints_text(asked));
  int dim = wrap_dim(call->args[1].integer, shape.count), count = 0;
  int64_t parts[MAX_DIMS], sizes[MAX_DIMS];
  infer_shape(&(Tensor){.ndim = 1, .shape = {shape.at[dim]}, .numel = shape.at[dim]}, asked, parts);
  for (int d = 0; d < shape.count; d++) {
    for (int i = 0; i < (d == dim ? asked.count : 1); i++) {
      sizes[count++] = d == dim ? parts[i] : shape.at[d];
    }
  }
  return reshaped(ARG(0), (Ints){sizes, count});
}

OPERATOR(unflatten, DDP_AS_METHOD, "Tensor input, Dim dim, Ints sizes",
         "A view with one dimension cut into several. One size may be -1.", .flags = OP_TAKES_DEFERRED,
         .composite = unflatten_composite, .split = split_decomposes);

static DimSet squeezed_dims(const Tensor *input, Value dims) {
  DimSet set = is_given(dims) ? dim_set(ints_of(dims), input->ndim) : (1U << input->ndim) - 1;
  for (int d = 0; d < input->ndim; d++) {
    set &= whole_size(input, d) == 1 ? ~0U : ~(1U << d);
  }
  return set;
}

static Tensor *squeeze_composite(Call *call) {
  Tensor input = seen_by_script(ARG(0));
  input.split = call->split;
  int64_t sizes[MAX_DIMS];
  return reshaped(ARG(0), reduced_shape(shape_of(&input), squeezed_dims(&input, call->args[1]), false, sizes));
}

static bool split_squeeze(Call *call) {
  return split_reduces_others(call, squeezed_dims(ARG(0), call->args[1]), false) || split_decomposes(call);
}

OPERATOR(squeeze, DDP_AS_METHOD, "Tensor input, Dims? dim", "Drops dimensions of size 1: all, or those of the given.",
         .flags = OP_TAKES_DEFERRED, .composite = squeeze_composite, .split = split_squeeze);

static Tensor *unsqueeze_composite(Call *call) {
  Tensor *input = call->args[0].tensor;
  REQUIRE(input->ndim < MAX_DIMS, "input already has %d dimensions, which is the most", MAX_DIMS);
  int dim = wrap_dim(call->args[1].integer, input->ndim + 1);
  int64_t sizes[MAX_DIMS];
  for (int d = 0; d <= input->ndim; d++) {
    sizes[d] = d == dim ? 1 : input->shape[d - (d > dim)];
  }
  return reshaped(input, (Ints){sizes, input->ndim + 1});
}

static bool split_unsqueeze(Call *call) {
  Split split = ARG(0)->split;
  run_on_shares(call, split);
  split.dim += wrap_dim(call->args[1].integer, ARG(0)->ndim + 1) <= split.dim;
  return mark_results(call, split);
}

OPERATOR(unsqueeze, DDP_AS_METHOD, "Tensor input, Dim dim", "Inserts a dimension of size 1.",
         .flags = OP_TAKES_DEFERRED, .composite = unsqueeze_composite, .split = split_unsqueeze);

SHORTHAND_OPERATOR(view_as, "Tensor input, Tensor other", "view, with the other's shape.",
                   OP(view, ARG(0), seen_shape(ARG(1))), .flags = OP_ANY_DEVICES | OP_TAKES_DEFERRED,
                   .split = split_decomposes);
SHORTHAND_OPERATOR(reshape_as, "Tensor input, Tensor other", "reshape, to the other's shape.",
                   OP(reshape, ARG(0), seen_shape(ARG(1))), .flags = OP_ANY_DEVICES | OP_RESHAPES | OP_TAKES_DEFERRED,
                   .split = split_decomposes);

static Tensor *with_dims(Tensor *input, int least) {
  while (input->ndim < least) {
    input = OP(unsqueeze, input, input->ndim == 2 ? -1 : 0);
  }
  return input;
}

#define AT_LEAST_OPERATOR(id, least, help) \
  static Tensor *id##_composite(Call *call) { return with_dims(ARG(0), least); } \
  OPERATOR(id, DDP_AS_FUNCTION, "Tensor input", help, .composite = id##_composite, .split = split_decomposes)

AT_LEAST_OPERATOR(atleast_1d, 1, "A scalar as a vector; any other tensor itself.");
AT_LEAST_OPERATOR(atleast_2d, 2, "A scalar or a vector as one row; any other tensor itself.");
AT_LEAST_OPERATOR(atleast_3d, 3, "As atleast_2d, and then a matrix with a last dimension of size 1.");
