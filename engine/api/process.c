// The state of the process as a whole: the version, the last error, the call site, the clock and Ctrl-C.
#include "core/clock.h"
#include "core/error.h"
#include "core/interrupt.h"

const char *ddp_version(void) { return DDP_VERSION; }
const char *ddp_last_error(void) { return last_error(); }
void ddp_set_site(const char *site) { set_call_site(site); }
double ddp_time(void) { return clock_seconds(); }

void ddp_interrupt_set(bool is_pending) { interrupt_set(is_pending); }
bool ddp_interrupt_is_pending(void) { return interrupt_is_pending(); }
