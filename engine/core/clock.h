// The clock that the engine times things by.
#ifndef DDP_CORE_CLOCK_H
#define DDP_CORE_CLOCK_H

// Seconds on a clock that never goes back.
double clock_seconds(void);

#endif
