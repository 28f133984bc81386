// The error for an index out of range, which all back ends share.
#ifndef DDP_BACKEND_INDEX_CHECK_H
#define DDP_BACKEND_INDEX_CHECK_H

#include "backend/backend.h"

// `position` counts the elements of the checked array from 0, in row-major order.
_Noreturn void backend_fail_index(const IndexCheck *check, int64_t position, int64_t value);

#endif
