// The names of element types, and how they promote.
#ifndef DDP_CORE_DTYPE_H
#define DDP_CORE_DTYPE_H

#include "kernels/array.h"

const char *dtype_name(DType dtype);
DType dtype_parse(const char *name);
DType dtype_promote(DType first, DType second);

#endif
