// Ctrl-C at a prompt, for work in the engine that is long and can stop half way.
#ifndef DDP_CORE_INTERRUPT_H
#define DDP_CORE_INTERRUPT_H

#include <stdbool.h>

// Safe in a signal handler.
void interrupt_set(bool is_pending);
bool interrupt_is_pending(void);

#endif
