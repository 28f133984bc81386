#include "cli/launch/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/launch/rank_registry.h"
#include "cli/options.h"
#include "cli/terminal/terminal_proxy.h"
#include "comm/launcher.h"
#include "core/clock.h"
#include "core/preemption.h"
#include "core/process.h"

enum { SIGNAL_EXIT_BASE = 128, POLL_MILLISECONDS_WHILE_ENDING = 50 };

// After its interrupt, mpirun gets this long to take it in, or it would report the ranks as killed; and this long to
// exit.
static const double KILL_RANKS_AFTER_SECONDS = 0.2, KILL_MPIRUN_AFTER_SECONDS = 4;

static struct {
  pid_t mpirun;
  int ranks;
  RankSettings settings;
  double terminated_at, ending_since; // 0 until then.
  int ending_signal, exit_code;       // What to end with, where it is not 0.
} job;

static bool is_ignored(int signal_number) {
  struct sigaction action;
  return sigaction(signal_number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

// Rank 0 comes last: once it has dropped a line for Ctrl-C, the signal must not hit another rank in the next line.
// A rank's process group holds the programs that it has started.
static void signal_ranks(int signal_number, bool with_children) {
  for (int rank = job.ranks - 1; rank >= 0; rank--) {
    pid_t id = registry_process(rank);
    if (id) {
      kill(with_children && getpgid(id) == id ? -id : id, signal_number);
    }
  }
}

static void end_job(const struct signalfd_siginfo *cause) {
  if (job.ending_since > 0) {
    return;
  }
  job.ending_since = clock_seconds();
  if ((int)cause->ssi_signo == SUPERVISOR_ABORT_SIGNAL) {
    job.exit_code = cause->ssi_int;
  } else {
    job.ending_signal = (int)cause->ssi_signo;
  }
  // At a second interrupt mpirun would exit without cleaning up.
  bool has_had_ctrl_c = cause->ssi_signo == SIGINT && cause->ssi_code == SI_KERNEL && getpgid(job.mpirun) == getpgrp();
  if (!has_had_ctrl_c) {
    kill(job.mpirun, SIGINT);
  }
}

static void enforce_ending(void) {
  double seconds = clock_seconds() - job.ending_since;
  if (seconds > KILL_RANKS_AFTER_SECONDS) {
    signal_ranks(SIGKILL, true);
  }
  if (seconds > KILL_MPIRUN_AFTER_SECONDS) {
    kill(job.mpirun, SIGKILL);
  }
}

// Returns whether the job goes on.
static bool pass_on_termination(void) {
  if (job.terminated_at > 0) {
    return !preemption_is_repeated(job.terminated_at, clock_seconds());
  }
  job.terminated_at = clock_seconds();
  bool is_caught = false;
  for (int rank = 0; rank < job.ranks; rank++) {
    pid_t id = registry_process(rank);
    if (id && has_signal(process_of(id).caught_signals, SIGTERM)) {
      is_caught = true;
      sigqueue(id, SIGTERM, (union sigval){0});
    }
  }
  return is_caught;
}

static void suspend(void) {
  signal_ranks(SIGSTOP, true);
  terminal_restore();
  (void)raise(SIGSTOP);
  terminal_resume();
  signal_ranks(SIGCONT, true);
}

// Dying of the signal tells a calling shell to stop too. For SIGQUIT that would only dump this process's core.
static _Noreturn void exit_after_mpirun(int status) {
  terminal_restore();
  if (job.ending_signal && job.ending_signal != SIGQUIT) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, job.ending_signal);
    (void)signal(job.ending_signal, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    (void)raise(job.ending_signal);
  }
  int own_code = job.ending_signal ? SIGNAL_EXIT_BASE + job.ending_signal : job.exit_code;
  int code_of_mpirun = WIFEXITED(status) ? WEXITSTATUS(status) : SIGNAL_EXIT_BASE + WTERMSIG(status);
  exit(own_code ? own_code : code_of_mpirun);
}

// Returns whether the job goes on.
static bool handle_signal(int signal_number, bool is_from_terminal) {
  int status = 0;
  switch (signal_number) {
  case SIGCHLD:
    if (waitpid(job.mpirun, &status, WNOHANG) == job.mpirun) {
      exit_after_mpirun(status);
    }
    return true;
  case SIGUSR1:
    job.settings.is_preempted = true;
    signal_ranks(SIGUSR1, false);
    return true;
  case SIGUSR2:
  case SIGALRM:
    signal_ranks(signal_number, false);
    return true;
  case SIGTSTP:
    suspend();
    return true;
  case SIGTERM:
    return pass_on_termination();
  case SIGHUP:
    return job.settings.ignores_hangup;
  default:
    if (signal_number == SIGINT && job.settings.has_prompt) {
      signal_ranks(SIGINT, true);
      return true;
    }
    return is_from_terminal && is_ignored(signal_number);
  }
}

static _Noreturn void supervise(int listener, int signals) {
  // This process listened for SIGUSR1 before it knew that it would supervise.
  job.settings.is_preempted = preemption_is_requested();
  for (;;) {
    struct pollfd sources[] = {{.fd = listener, .events = POLLIN}, {.fd = signals, .events = POLLIN}};
    struct signalfd_siginfo received;
    poll(sources, 2, job.ending_since > 0 ? POLL_MILLISECONDS_WHILE_ENDING : -1);
    if (sources[1].revents && read(signals, &received, sizeof received) == sizeof received &&
        !handle_signal((int)received.ssi_signo, received.ssi_code == SI_KERNEL)) {
      end_job(&received);
    }
    if (sources[0].revents) {
      registry_accept(job.mpirun, job.settings);
    }
    if (job.ending_since > 0) {
      enforce_ending();
    }
  }
}

static void prepare_to_be_mpirun(pid_t supervisor, sigset_t blocked) {
  // The ranks clean up after a launcher that was killed.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != supervisor) {
    _exit(EXIT_FAILURE);
  }
  // Signals to the whole process group are for the supervisor. But only a member can read a terminal for rank 0.
  if (job.settings.has_prompt) {
    setsid();
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  } else if (!isatty(STDIN_FILENO) || is_ignored(SIGINT)) {
    setpgid(0, 0);
  }
  // These two matter until mpirun has installed its own handlers.
  (void)signal(SIGUSR1, SIG_IGN);
  (void)signal(SIGINT, SIG_DFL);
  static const int kept_from_mpirun[] = {SIGTERM, SIGHUP, SIGTSTP, SIGTTOU};
  for (size_t i = 0; i < sizeof kept_from_mpirun / sizeof *kept_from_mpirun; i++) {
    sigaddset(&blocked, kept_from_mpirun[i]);
  }
  sigprocmask(SIG_SETMASK, &blocked, NULL);
}

void fork_supervisor(int ranks, bool has_prompt) {
  const int handled[] = {SIGCHLD, SIGINT,  SIGTSTP, SIGHUP,  SIGQUIT,
                         SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SUPERVISOR_ABORT_SIGNAL};
  sigset_t blocked, usual;
  sigemptyset(&blocked);
  for (size_t i = 0; i < sizeof handled / sizeof *handled; i++) {
    sigaddset(&blocked, handled[i]);
  }
  (void)signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &blocked, &usual);
  job.ranks = ranks;
  job.settings = (RankSettings){.ignores_hangup = is_ignored(SIGHUP), .has_prompt = has_prompt};
  if (has_prompt) {
    terminal_save();
  }
  pid_t supervisor = getpid();
  char id[16];
  (void)snprintf(id, sizeof id, "%d", supervisor);
  setenv(SUPERVISOR_VARIABLE, id, 1);
  int listener = registry_open(ranks), signals = signalfd(-1, &blocked, SFD_CLOEXEC);
  if (listener < 0 || signals < 0 || (job.mpirun = fork()) < 0) {
    exit_with_usage_error("cannot start the ranks: %s", strerror(errno));
  }
  if (job.mpirun > 0) {
    supervise(listener, signals);
  }
  prepare_to_be_mpirun(supervisor, usual);
}
