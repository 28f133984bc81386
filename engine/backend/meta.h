// The back end of DEVICE_META. Its kernels do nothing, so operators give only their results' shapes and dtypes, and
// whatever needs a value fails. It has every kernel that backend.h does not call optional.
#ifndef DDP_BACKEND_META_H
#define DDP_BACKEND_META_H

#include "backend/backend.h"

extern const Backend meta_backend;

#endif
