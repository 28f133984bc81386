#include "core/interrupt.h"

#include <stdatomic.h>

static atomic_bool is_interrupted;

void interrupt_set(bool is_pending) { is_interrupted = is_pending; }
bool interrupt_is_pending(void) { return is_interrupted; }
