// Forms of gather that flatten or broadcast.
#include "dispatch/dims.h"
#include "dispatch/placement/rules.h"

static Tensor *take_composite(Call *call) {
  Tensor *flat = OP(flatten, ARG(0));
  Tensor *positions = OP(_from_start, OP(flatten, ARG(1)), seen_shape(flat).at[0]);
  return OP(reshape, OP(index_select, flat, 0, positions), seen_shape(ARG(1)));
}

OPERATOR(take, DDP_AS_METHOD, "Tensor input, Tensor index",
         "The elements at these positions of the flattened input, in the index's shape.", .composite = take_composite,
         .split = split_decomposes);

static Tensor *take_along_dim_composite(Call *call) {
  if (!is_given(call->args[2])) {
    return OP(take, ARG(0), OP(flatten, ARG(1)));
  }
  Ints input = seen_shape(ARG(0)), indices = seen_shape(ARG(1));
  int dim = wrap_dim(call->args[2].integer, input.count);
  int64_t common[MAX_DIMS], sizes[MAX_DIMS];
  bool fits = input.count == indices.count;
  for (int d = 0; d < input.count && fits; d++) {
    common[d] = d == dim || indices.at[d] == 1 ? input.at[d] : indices.at[d];
    fits = input.at[d] == common[d] || input.at[d] == 1;
  }
  REQUIRE(fits, "input %s and indices %s must have as many dimensions, and broadcast in all but dimension %d",
          ints_text(input), ints_text(indices), dim + 1);
  if (input.count == 0) {
    return OP(gather, ARG(0), dim, ARG(1));
  }
  Ints shape = {common, input.count};
  Tensor *positions = OP(_from_start, ARG(1), input.at[dim]);
  return OP(gather, OP(expand, ARG(0), shape), dim,
            OP(expand, positions, resized_shape(shape, dim, indices.at[dim], sizes)));
}

OPERATOR(take_along_dim, DDP_AS_METHOD, "Tensor input, Tensor indices, Dim? dim",
         "gather, with the other dimensions broadcast; without dim, of the flattened tensors.",
         .composite = take_along_dim_composite, .split = split_decomposes);
