// Tells the caller which of its callbacks the graph has let go, since C never calls it.
#ifndef DDP_AUTOGRAD_CALLBACKS_H
#define DDP_AUTOGRAD_CALLBACKS_H

#include <stdint.h>

// It never fails, so destructors may call it.
void callback_retire(int64_t callback);

// Returns 0 when there are no more.
int64_t callback_take_retired(void);

#endif
