// The progress engine: it polls the groups, so that their rounds and transfers move.
//
// One lock guards all groups and every use of MPI. A main thread that waits takes the lock and polls by itself, so a
// blocking call costs no hand-over. While the main thread computes, a communication thread polls instead. That one
// sleeps whenever it cannot move, so on a shared core it takes only the time that the work itself needs.
//
// GPU transfers must be launched in one order on all ranks, across groups too. So once a rank has GPU transports in
// several groups, it launches in program order: a call that may launch waits for the other groups' that may, and a
// sequence moves only while a call of its own group is under way.
//
// The communication thread touches no object, allocates no tensor and never fails. Call everything here from the
// main thread, except the functions for the watchdog.
#ifndef DDP_COMM_PROGRESS_H
#define DDP_COMM_PROGRESS_H

#include "comm/group.h"

// Tells how many ranks compete for this host's cores, and how long a wait may stall.
void progress_start(int ranks_on_host, double timeout_seconds);
double progress_timeout_seconds(void);
void progress_add_group(Group *group);

// For blocking MPI calls of the main thread's. Defer the second (pool_defer) if anything between them can fail.
void progress_pause(void);
void progress_resume(void);

// Ends the communication thread, after which the caller alone uses MPI.
void progress_stop(void);

// Queues a call. It starts with the next wait or wake.
void progress_submit(Group *group, Request *call);

// Polls until the call has an outcome, and sleeps more the longer nothing moves. It never gives up, since a call that
// has been sent cannot be taken back: the watchdog (watchdog/watchdog.h) ends the job instead.
void progress_wait(Group *group, Request *call);

// The same for the first to end of several calls, each of its own group. Returns its position.
int progress_wait_for_any(Group *const *groups, Request *const *calls, int count);

// Whether the communication thread can run without taking a core from the threads that compute.
bool progress_has_spare_core(void);

// Tells that this rank computes on a GPU, which leaves the cores of its CPU threads to the communication thread.
void progress_note_gpu(void);

// Lets the communication thread work on whatever is queued or ready.
void progress_wake(void);

// All ranks open a sequence after the same call, and end it with a call that closes it.
void progress_open_sequence(Group *group, BucketSequence *sequence);

// ---- For the watchdog, on any thread ----

bool progress_try_lock(double seconds);
void progress_unlock(void);

// A number that stays the same for as long as the main thread neither starts nor ends a wait, and nothing moves.
uint64_t progress_stall(void);
bool progress_is_waiting(void);
bool progress_wait_has_deadline(void);

// The caller of these holds the lock.
void progress_add_group_while_locked(Group *group);
Wait progress_current_wait(void);
Group *progress_groups(void);

#endif
