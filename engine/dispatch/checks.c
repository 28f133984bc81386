#include "dispatch/checks.h"

#include <math.h>
#include <stdint.h>

void require_real(const Tensor *tensor, const char *argument) {
  REQUIRE(dtype_is_real(tensor->dtype), "%s must be floating-point, not %s; convert it with :float()", argument,
          tensor_text(tensor));
}

void require_dtype(const Tensor *tensor, DType dtype, const char *argument) {
  REQUIRE(tensor->dtype == dtype, "%s must be %s, not %s; convert it with :to(\"%s\")", argument, dtype_name(dtype),
          tensor_text(tensor), dtype_name(dtype));
}

void require_ndim(const Tensor *tensor, int ndim, const char *argument) {
  REQUIRE(tensor->ndim == ndim, "%s must have %d dimension%s, but has shape %s", argument, ndim, ndim == 1 ? "" : "s",
          ints_text(shape_of(tensor)));
}

void require_shape(const Tensor *tensor, Ints shape, const char *argument) {
  REQUIRE(ints_equal(shape_of(tensor), shape), "%s must have shape %s, not %s", argument, ints_text(shape),
          ints_text(shape_of(tensor)));
}

void require_representable(Tensor *value, DType dtype, const char *argument) {
  if (value->is_number && dtype != DTYPE_BOOL && !dtype_is_real(dtype)) {
    double number = read_number(value), bound = ldexp(1, 8 * (int)dtype_size(dtype) - (dtype != DTYPE_UINT8));
    bool fits = number < bound && number >= (dtype == DTYPE_UINT8 ? 0 : -bound);
    REQUIRE(fits || value->dtype == dtype, "%s is %g, which %s cannot hold", argument, number, dtype_name(dtype));
  }
}

static bool is_round(double whole) {
  int64_t digits = (int64_t)fabs(whole);
  while (digits % 10 == 0) {
    digits /= 10;
  }
  return digits < 1000000;
}

void require_fits_default_dtype(double number, const char *argument) {
  double stored = (float)number;
  if (stored != number && fabs(number) > 0x1p24 && number == floor(number)) {
    REQUIRE(isfinite(stored) && (fabs(number) > 0x1p53 || is_round(number)),
            "%s is %.16g, which the default dtype, float32, would change to %.16g; give dtype = \"int64\" or "
            "\"float64\" to keep it, or \"float32\" to round it",
            argument, number, stored);
  }
}

void require_each(Tensor *holds, const char *item, const char *complaint) {
  IndexCheck check = {.range = {.limit = 1}, .subject = modes.subject, .argument = item, .complaint = complaint};
  if (holds->numel) {
    backend_for(holds->device)->check_indices(&as_dtype(holds, DTYPE_INT64)->array, &check);
  }
}

Tensor *checked_indices(Tensor *indices, IndexRange range, const char *argument, const char *things) {
  REQUIRE(indices->dtype == DTYPE_INT64 || indices->dtype == DTYPE_INT32,
          "%s must be int64, not %s; convert it with :long()", argument, tensor_text(indices));
  Tensor *wide = as_dtype(indices, DTYPE_INT64);
  if (wide->numel) {
    backend_for(wide->device)->check_indices(&wide->array, &(IndexCheck){range, modes.subject, argument, things, NULL});
  }
  return wide;
}
