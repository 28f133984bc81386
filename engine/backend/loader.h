// Finds and loads the CUDA module, once, so that one executable starts on any machine.
#ifndef DDP_BACKEND_LOADER_H
#define DDP_BACKEND_LOADER_H

#include "backend/module.h"

// Never fails. It returns NULL if there is no driver or no usable module, and `reason` then says what to do.
const Module *module_load(const ModuleHost *host, const char **reason);

#endif
