#include "comm/watchdog/abort.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "comm/launcher.h"
#include "comm/progress.h"

enum { ABORT_SECONDS = 3 };
static const double LOCK_SECONDS = 0.2;

static atomic_bool mpi_is_usable;
static atomic_int first_exit_code;

void abort_set_mpi_usable(bool is_usable) { mpi_is_usable = is_usable; }

// The main thread may hold a stream's lock for ever.
static void flush_if_free(FILE *stream) {
  if (ftrylockfile(stream) == 0) {
    (void)fflush(stream);
    funlockfile(stream);
  }
}

void print_rank_message(const char *site, const char *message) {
  char start[SITE_BYTES + 64], kept[SITE_BYTES];
  site_copy(kept, site);
  (void)snprintf(start, sizeof start, "ddp-lua: rank %d: %s%s", launched_rank(), kept, *kept ? ": " : "");
  struct iovec parts[] = {{start, strlen(start)}, {(void *)message, strlen(message)}, {"\n", 1}};
  (void)!writev(STDERR_FILENO, parts, sizeof parts / sizeof *parts);
}

static void exit_now(int signal_number) {
  (void)signal_number;
  _exit(first_exit_code);
}

void abort_all_ranks(int exit_code) {
  int none = 0;
  if (!atomic_compare_exchange_strong(&first_exit_code, &none, exit_code)) {
    sleep(2 * ABORT_SECONDS);
    exit_now(0);
  }
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = exit_now}, NULL);
  alarm(ABORT_SECONDS);
  if (!mpi_is_usable || !launched_ranks_if_on_one_host()) {
    launcher_kill_after_grace();
  }
  flush_if_free(stdout);
  flush_if_free(stderr);
  if (mpi_is_usable) {
    // If its holder is stuck, the job must end all the same.
    (void)progress_try_lock(LOCK_SECONDS);
    launcher_abort(exit_code);
  }
  _exit(exit_code);
}
