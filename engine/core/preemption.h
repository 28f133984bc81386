// The preemption signal: a batch scheduler's request, made with SIGUSR1, to save a checkpoint and stop.
#ifndef DDP_CORE_PREEMPTION_H
#define DDP_CORE_PREEMPTION_H

#include <stdbool.h>

// From now on the signal no longer ends this process, but leaves a request.
void preemption_listen(void);

bool preemption_is_requested(void);
void preemption_clear(void);

#endif
