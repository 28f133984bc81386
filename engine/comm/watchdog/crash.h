// Names the rank, the signal and the last known script line when the process crashes.
#ifndef DDP_COMM_WATCHDOG_CRASH_H
#define DDP_COMM_WATCHDOG_CRASH_H

#include <stdbool.h>

// Call it on the main thread, before MPI starts. It leaves alone the signals that a sanitizer handles.
void crash_handlers_install(bool has_peers);

#endif
