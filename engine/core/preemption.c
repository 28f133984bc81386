#include "core/preemption.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_bool is_requested, has_asked;

// A script that has not asked may still be starting, so the request is kept. Ending it would save nothing either.
static void note_request(int signal_number) {
  static const char NOTE[] = "ddp-lua: got SIGUSR1; the script goes on until it asks ddp.checkpoint.requested()\n";
  (void)signal_number;
  int saved_errno = errno;
  if (!atomic_exchange(&is_requested, true) && !atomic_load(&has_asked)) {
    ssize_t written = write(STDERR_FILENO, NOTE, sizeof NOTE - 1);
    (void)written;
  }
  errno = saved_errno;
}

void preemption_listen(void) {
  struct sigaction action = {.sa_handler = note_request, .sa_flags = SA_RESTART};
  sigemptyset(&action.sa_mask);
  sigaction(SIGUSR1, &action, NULL);
}

bool preemption_is_requested(void) {
  atomic_store(&has_asked, true);
  return atomic_load(&is_requested);
}

void preemption_clear(void) { atomic_store(&is_requested, false); }
