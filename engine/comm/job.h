// The job: this process among those that the launcher started. Without a launcher MPI is never touched.
#ifndef DDP_COMM_JOB_H
#define DDP_COMM_JOB_H

#include "comm/group.h"

// The group of all ranks. Before the job starts and after it ends, that is this process alone.
Group *job_world(void);

#endif
