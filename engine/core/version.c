#include "ddp.h"

const char *ddp_version(void) { return DDP_VERSION; }
