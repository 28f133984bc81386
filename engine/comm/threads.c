#include "comm/threads.h"

#include <signal.h>

bool thread_start(pthread_t *thread, void *(*run)(void *unused)) {
  sigset_t blocked, before;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  sigdelset(&blocked, SIGFPE);
  sigdelset(&blocked, SIGILL);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  bool has_started = pthread_create(thread, NULL, run, NULL) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return has_started;
}

struct timespec time_from_now(clockid_t clock, double seconds) {
  enum { NANOSECONDS = 1000000000 };
  struct timespec time;
  clock_gettime(clock, &time);
  long long nanoseconds = time.tv_nsec + (long long)(seconds * NANOSECONDS);
  return (struct timespec){time.tv_sec + nanoseconds / NANOSECONDS, nanoseconds % NANOSECONDS};
}
