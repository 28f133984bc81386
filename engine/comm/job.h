// The job as this process sees it: its groups, its rank on its host, and its device. lifecycle.h starts and ends it.
#ifndef DDP_COMM_JOB_H
#define DDP_COMM_JOB_H

#include "comm/group.h"

// The group of all ranks. Before the job starts, after it ends, and in solo work, that is this process alone.
Group *job_world(void);

// In solo work, every id gives the group of this process alone.
bool job_is_solo(void);
void job_set_solo(bool is_solo);

// How many ranks the job has, solo or not; 0 until MPI has started. Any thread may ask.
int job_launched_size(void);

int job_local_rank(void);

// Fails if there is no such group, or this rank is not in it.
Group *job_group(int64_t id);

// Goes through the groups that this rank is in, solo or not, the world first. NULL starts and ends it. A process
// without peers is in none.
Group *job_next_group(const Group *previous);
int job_group_count(void);

// What "cuda" means. The ranks of a host take turns among the GPUs that each sees, which may be only one.
Device job_own_gpu(void);

// What dist.device() gives. It is chosen at the first call, and a failure there is raised.
const char *job_device(void);

// ---- For lifecycle.c ----

// "cpu", "cuda", or NULL for a GPU where there is one.
void job_want_device(const char *device);

void job_set_world(Group *world, int local_rank);

// Takes the group over, and returns its id. A rank that is no member passes NULL, so that ids are the same on all.
int job_add_group(Group *group);

void job_free_groups(void);

#endif
