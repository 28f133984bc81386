// The checks of arguments that operators share.
#ifndef DDP_DISPATCH_CHECKS_H
#define DDP_DISPATCH_CHECKS_H

#include "dispatch/kernel_calls.h"

// Each names the argument and its value when it fails.
void require_real(const Tensor *tensor, const char *argument);
void require_dtype(const Tensor *tensor, DType dtype, const char *argument);
void require_ndim(const Tensor *tensor, int ndim, const char *argument);
void require_shape(const Tensor *tensor, Ints shape, const char *argument);

// Refuses a plain number that an integer dtype cannot hold. Any other tensor passes.
void require_representable(Tensor *value, DType dtype, const char *argument);

// For a number that becomes float32 only because no dtype was given. It refuses one that would overflow, and a whole
// number that would change, unless it is round: of six significant digits at most, or too large to be a count.
void require_fits_default_dtype(double number, const char *argument);

// Has the back end report the first false element as it does a bad index, so that the host need not wait. The message
// is `item`, its position, and `complaint`; both texts must last as long as the process.
void require_each(Tensor *holds, const char *item, const char *complaint);

// Returns `indices`, which must be int32 or int64, as int64, and has the back end check their range.
// `things` is what they count: "classes", "rows".
Tensor *checked_indices(Tensor *indices, IndexRange range, const char *argument, const char *things);

#endif
