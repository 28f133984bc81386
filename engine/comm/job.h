// The job: this process among those that the launcher started. Without a launcher MPI is never touched.
#ifndef DDP_COMM_JOB_H
#define DDP_COMM_JOB_H

#include "comm/group.h"

// The group of all ranks. Before the job starts and after it ends, that is this process alone.
// So it is in solo work, where every id gives that same group of one.
Group *job_world(void);
bool job_is_solo(void);

// How many ranks the job has, solo or not. Any thread may ask, once MPI has started.
int job_launched_size(void);

// Fails if there is no such group, or this rank is not in it.
Group *job_group(int64_t id);

// Goes through the groups that this rank is in, solo or not, the world first. NULL starts and ends it.
Group *job_next_group(const Group *previous);

#endif
