// What the collectives share in which each rank has its own number of rows.
#include "dispatch/dims.h"
#include "dispatch/kernel_calls.h"
#include "distributed/collectives/collectives.h"

int64_t total_rows(const Group *group, Ints lengths) {
  REQUIRE(!group || lengths.count == group->size, "there must be one length for each rank");
  int64_t total = 0;
  for (int rank = 0; rank < lengths.count; rank++) {
    REQUIRE(lengths.at[rank] >= 0 && !__builtin_add_overflow(total, lengths.at[rank], &total),
            "a number of rows is negative or too large");
  }
  return total;
}

const int64_t *parts_of_rows(Ints lengths, const Tensor *like) {
  int64_t *parts = pool_allocate((size_t)lengths.count, sizeof *parts), row_length = 1;
  for (int dim = 1; dim < like->ndim; dim++) {
    row_length *= like->shape[dim];
  }
  for (int rank = 0; rank < lengths.count; rank++) {
    parts[rank] = lengths.at[rank] * row_length;
  }
  return parts;
}

Tensor *empty_with_rows(const Tensor *like, int64_t rows) {
  int64_t sizes[MAX_DIMS];
  return tensor_empty(resized_shape(shape_of(like), 0, rows, sizes), like->dtype, like->device);
}

Tensor *gradient_with_rows(const Backward *back, int64_t rows) {
  const Form *form = item_form(back, 0, 0);
  int64_t sizes[MAX_DIMS];
  return back->grad ? back->grad
                    : new_zeros(resized_shape(form_shape(form), 0, rows, sizes), form->dtype, form->device);
}
