// Ctrl-C at a prompt, for work in the engine that is long and can stop half way.
#include <stdatomic.h>

#include "ddp.h"

static atomic_bool is_interrupted;

void ddp_interrupt_set(bool is_pending) { is_interrupted = is_pending; }
bool ddp_interrupt_is_pending(void) { return is_interrupted; }
