// The steps of scans and searches that all devices share. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_MATH_ORDERED_H
#define DDP_KERNELS_MATH_ORDERED_H

#include "kernels/math/scalar.h"

// log(exp(a) + exp(b)). The difference of equal infinities would be NaN.
SCALAR double log_add_exp(double a, double b) { return math_max(a, b) + log1p(exp(a == b ? 0 : -fabs(a - b))); }

// Whether a search for `value` goes past an entry of a sorted list. NaN goes past all.
#define GOES_PAST(value, entry, passes_equals) \
  (((entry) < (value)) | ((passes_equals) & ((entry) == (value))) | ((value) != (value)))

#endif
