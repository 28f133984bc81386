#include "core/preemption.h"

#include "ddp.h"

void ddp_request_listen(void) { preemption_listen(); }
bool ddp_request_is_pending(void) { return preemption_is_requested(); }
void ddp_request_clear(void) { preemption_clear(); }
