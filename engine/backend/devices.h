// Finds the back end of a device.
#ifndef DDP_BACKEND_DEVICES_H
#define DDP_BACKEND_DEVICES_H

#include "backend/backend.h"
#include "backend/index_check.h"
#include "core/device.h"

// Returns the device's back end, ready for calls on that device, or fails and says why there is none.
const Backend *backend_for(Device device);

// How many GPUs can be used. It never fails.
int backend_gpu_count(void);

// Why there are none and what to do, or NULL if there are some.
const char *backend_why_no_gpu(void);

// Where some can be used, why the others that the driver shows cannot, or NULL.
const char *backend_why_no_more_gpus(void);

// The CUDA module, which the first call loads, or NULL if no GPU can be used. It never fails.
const struct Module *backend_module(void);

// Waits for every GPU that backend_for has been asked for.
bool backend_synchronize_gpus(void); // Returns whether any is in use.

// Fails if a GPU has met a bad index by now. Otherwise it waits for nothing.
void backend_poll_index_fault(void);

// NULL in a build without oneDNN.
const char *backend_onednn_version(void);

// The most threads that a CPU kernel uses.
int backend_cpu_threads(void);
void backend_set_cpu_threads(int count);

#endif
