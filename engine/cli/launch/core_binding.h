// Shares this machine's cores among the ranks that run on it.
//
// A core is a physical one: its hardware threads stay with one rank and count once, as they share the vector units.
#ifndef DDP_CLI_LAUNCH_CORE_BINDING_H
#define DDP_CLI_LAUNCH_CORE_BINDING_H

// For a launcher: ranks that inherited OMP_PROC_BIND would all pin themselves to the same cores.
void undo_openmp_binding(void);

int own_core_count(void);

// Confines this rank to its share of the cores that the job may use. With fewer cores than ranks, nothing is bound.
void bind_to_share_of_cores(void);

// OMP_NUM_THREADS, or else this rank's share of the cores, within the container's quota.
int default_thread_count(void);

// Says on rank 0 when mpirun has bound the ranks to few of the cores, unless the user chose a number of threads.
void warn_of_idle_cores(int chosen_threads);

#endif
