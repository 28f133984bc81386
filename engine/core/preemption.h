// The preemption signal: a scheduler's request to save a checkpoint and stop.
//
// SIGUSR1 always makes the request. SIGTERM does so only once the script has asked for it, since another script would
// never stop; and a second SIGTERM ends the process. One that was sent with sigqueue is never the second: that is how a
// SIGTERM to the launcher is passed on, which the rank may have got directly too.
#ifndef DDP_CORE_PREEMPTION_H
#define DDP_CORE_PREEMPTION_H

#include <stdbool.h>

// From now on SIGUSR1 no longer ends this process, but leaves a request.
void preemption_listen(void);

// From the first call on, so does SIGTERM, unless it is ignored or has another handler.
bool preemption_is_requested(void);
void preemption_clear(void);

// Whether a SIGTERM at the time `now` is a second one. Tools such as `timeout` send one to a process and at once
// another to its group, which count as one.
static inline bool preemption_is_repeated(double first_at, double now) { return now - first_at > 0.1; }

#endif
