// The CPU's back end. Its calls are done when they return.
#ifndef DDP_BACKEND_CPU_TABLE_H
#define DDP_BACKEND_CPU_TABLE_H

#include "backend/backend.h"

extern const Backend cpu_backend;

#endif
