#include "core/preemption.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "core/clock.h"

enum { SIGNAL_EXIT_BASE = 128 };

static atomic_bool is_requested, has_asked;
static _Atomic double first_termination_at;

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

static void note_termination(int signal_number, siginfo_t *sender, void *context) {
  (void)context;
  double now = clock_seconds(), first_at = 0;
  if (atomic_compare_exchange_strong(&first_termination_at, &first_at, now)) {
    atomic_store(&is_requested, true);
  } else if (sender->si_code != SI_QUEUE && preemption_is_repeated(first_at, now)) {
    (void)signal(signal_number, SIG_DFL);
    (void)raise(signal_number);
    _exit(SIGNAL_EXIT_BASE + signal_number); // A container's first process cannot die of its own signal.
  }
}

static void catch_termination(void) {
  struct sigaction before,
      action = {.sa_sigaction = note_termination, .sa_flags = SA_SIGINFO | SA_RESTART | SA_NODEFER};
  if (sigaction(SIGTERM, NULL, &before) == 0 && before.sa_handler == SIG_DFL) {
    sigaction(SIGTERM, &action, NULL);
  }
}

void preemption_listen(void) {
  struct sigaction action = {.sa_handler = note_request, .sa_flags = SA_RESTART};
  sigemptyset(&action.sa_mask);
  sigaction(SIGUSR1, &action, NULL);
}

bool preemption_is_requested(void) {
  if (!atomic_exchange(&has_asked, true)) {
    catch_termination();
  }
  return atomic_load(&is_requested);
}

void preemption_clear(void) { atomic_store(&is_requested, false); }
