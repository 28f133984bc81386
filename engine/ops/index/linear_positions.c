// Positions in several dimensions as positions in their flattened form, for an index with several tensors.
#include "dispatch/checks.h"
#include "dispatch/placement/rules.h"

static Tensor *linear_positions_composite(Call *call) {
  Tensor *outer = ARG(0), *index = ARG(1);
  int64_t size = call->args[2].integer;
  modes.subject = "index";
  REQUIRE(index->dtype == DTYPE_INT64 || index->dtype == DTYPE_INT32,
          "a tensor in an index must be int64 or bool, not %s; convert it with :long()", tensor_text(index));
  REQUIRE(size || !index->numel, "a dimension of size 0 has nothing to index");
  Tensor *is_from_end = OP(logical_and, OP(lt, index, 0), OP(ge, index, -size));
  Tensor *positions = OP(addcmul, OP(long, index), is_from_end, size + 1);
  positions = checked_indices(positions, (IndexRange){.limit = size}, "index", "positions");
  return outer ? OP(addcmul, positions, OP(sub, outer, 1), size) : positions;
}

OPERATOR(_linear_positions, INTERNAL, "Tensor? outer, Tensor index, Int size",
         "(outer - 1) * size + index, where the index is checked, and may count from the end.",
         .composite = linear_positions_composite, .split = split_pointwise);
