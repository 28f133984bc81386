// Lists of sizes and dimensions.
#include <inttypes.h>
#include <stdio.h>

#include "core/tensor.h"

// Leaves room to multiply by an element size, and to add two sizes.
static const int64_t MAX_ELEMENTS = INT64_MAX / 32;

int64_t shape_numel(Ints shape) {
  REQUIRE(shape.count <= MAX_DIMS, "shape %s has %d dimensions, but the most is %d", ints_text(shape), shape.count,
          MAX_DIMS);
  int64_t product = 1;
  bool is_empty = false;
  for (int d = 0; d < shape.count; d++) {
    REQUIRE(shape.at[d] >= 0, "shape %s has a negative size", ints_text(shape));
    is_empty |= shape.at[d] == 0;
    // Even an empty tensor has strides, which are products of its other sizes.
    bool overflows = __builtin_mul_overflow(product, shape.at[d] ? shape.at[d] : 1, &product);
    REQUIRE(!overflows && product <= MAX_ELEMENTS, "shape %s is too large: its size overflows", ints_text(shape));
  }
  return is_empty ? 0 : product;
}

bool ints_equal(Ints first, Ints second) {
  if (first.count != second.count) {
    return false;
  }
  for (int i = 0; i < first.count; i++) {
    if (first.at[i] != second.at[i]) {
      return false;
    }
  }
  return true;
}

const char *ints_text(Ints list) {
  enum { MOST_SHOWN = 16 };
  const char *text = "";
  for (int i = 0; i < list.count && i < MOST_SHOWN; i++) {
    text = pool_format("%s%s%" PRId64, text, i ? ", " : "", list.at[i]);
  }
  return pool_format("{%s%s}", text, list.count > MOST_SHOWN ? ", ..." : "");
}

int wrap_dim(int64_t dim, int ndim) {
  int count = ndim ? ndim : 1;
  REQUIRE(dim >= -count && dim < count, "dimension %" PRId64 " is out of range; expected 1 to %d, or -%d to -1",
          dim < 0 ? dim : dim + 1, count, count);
  return (int)(dim < 0 ? dim + count : dim);
}
