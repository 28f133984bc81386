// How much memory this process may use: the least that the machine and any control group around it allow. Containers
// and Slurm jobs are such groups.
#ifndef DDP_CORE_HOST_CAPACITY_H
#define DDP_CORE_HOST_CAPACITY_H

#include <stdint.h>

int64_t host_capacity_bytes(void);

// What could be taken now. Cached files count as free, since the kernel drops them first.
int64_t host_free_bytes(void);

#endif
