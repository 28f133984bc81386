// What the communication thread and the watchdog thread share.
#ifndef DDP_COMM_THREADS_H
#define DDP_COMM_THREADS_H

#include <pthread.h>
#include <stdbool.h>
#include <time.h>

// Starts a thread that takes no signal but those of its own crashes. The system may refuse.
bool thread_start(pthread_t *thread, void *(*run)(void *unused));

struct timespec time_from_now(clockid_t clock, double seconds);

#endif
