#include "cli/terminal/terminal_proxy.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdalign.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "cli/options.h"
#include "cli/terminal/keyboard.h"

#define ADDRESS_VARIABLE "DDP_TERMINAL_PROXY"

enum { STREAM_COUNT = 3, SIGNAL_EXIT_BASE = 128 };

static void require(bool condition) {
  if (!condition) {
    exit_with_usage_error("cannot pass the terminal on to the ranks: %s", strerror(errno));
  }
}

// ---- The message with the streams ----

typedef struct StreamsMessage {
  struct msghdr message;
  struct iovec part;
  char byte;
  alignas(struct cmsghdr) char control[CMSG_SPACE(STREAM_COUNT * sizeof(int))];
} StreamsMessage;

static void prepare_message(StreamsMessage *streams_message) {
  *streams_message = (StreamsMessage){.part = {&streams_message->byte, 1}};
  streams_message->message = (struct msghdr){.msg_iov = &streams_message->part,
                                             .msg_iovlen = 1,
                                             .msg_control = streams_message->control,
                                             .msg_controllen = sizeof streams_message->control};
}

static void send_streams(int connection) {
  static const int streams[STREAM_COUNT] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
  StreamsMessage streams_message;
  prepare_message(&streams_message);
  struct cmsghdr header = {.cmsg_len = CMSG_LEN(sizeof streams), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(streams_message.control, &header, sizeof header);
  memcpy(streams_message.control + CMSG_LEN(0), streams, sizeof streams);
  sendmsg(connection, &streams_message.message, MSG_NOSIGNAL);
}

// ---- In a rank ----

static bool is_proxied;

bool has_terminal_proxy(void) { return is_proxied; }

void take_proxy_streams(void) {
  const char *name = getenv(ADDRESS_VARIABLE), *rank = getenv("OMPI_COMM_WORLD_RANK");
  if (!name || !rank) {
    return;
  }
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  size_t length = strnlen(name, sizeof address.sun_path - 1);
  memcpy(address.sun_path + 1, name, length);
  bool is_first = strcmp(rank, "0") == 0;
  unsetenv(ADDRESS_VARIABLE);

  StreamsMessage streams_message;
  prepare_message(&streams_message);
  int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), streams[STREAM_COUNT];
  require(connect(connection, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length) == 0 &&
          write(connection, &is_first, 1) == 1 && recvmsg(connection, &streams_message.message, 0) == 1 &&
          streams_message.message.msg_controllen >= CMSG_LEN(sizeof streams));
  close(connection);
  memcpy(streams, streams_message.control + CMSG_LEN(0), sizeof streams);
  for (int stream = 0; stream < STREAM_COUNT; stream++) {
    if (stream != STDIN_FILENO || is_first) {
      dup2(streams[stream], stream);
    }
    close(streams[stream]);
  }
  is_proxied = true;
}

// ---- In the proxy ----

static struct {
  pid_t mpirun;
  pid_t *ranks; // Rank 0 is the last.
  int rank_count, others_seen;
  bool has_terminal;
  struct termios settings;
} job;

// The system picks the name, which is in no folder.
static int listen_for_ranks(void) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  socklen_t length = sizeof address;
  int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  require(bind(listener, (struct sockaddr *)&address, sizeof address.sun_family) == 0 &&
          listen(listener, job.rank_count) == 0 && getsockname(listener, (struct sockaddr *)&address, &length) == 0);
  setenv(ADDRESS_VARIABLE, address.sun_path + 1, 1);
  return listener;
}

// Anyone can connect, but only mpirun's descendants can be in its session.
static void serve_rank(int listener) {
  int connection = accept(listener, NULL, NULL);
  struct ucred peer = {0};
  socklen_t size = sizeof peer;
  char is_first = 0;
  if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid() &&
      getsid(peer.pid) == job.mpirun && read(connection, &is_first, 1) == 1 &&
      (is_first || job.others_seen < job.rank_count - 1)) {
    job.ranks[is_first ? job.rank_count - 1 : job.others_seen++] = peer.pid;
    send_streams(connection);
  }
  close(connection);
}

// Rank 0 comes last: once it has dropped a line for Ctrl-C, the signal must not hit another rank in the next line.
// A rank's process group holds the programs that it has started.
static void signal_ranks(int signal_number) {
  for (int i = 0; i < job.rank_count; i++) {
    if (job.ranks[i] > 0 && getsid(job.ranks[i]) == job.mpirun) {
      kill(getpgid(job.ranks[i]) == job.ranks[i] ? -job.ranks[i] : job.ranks[i], signal_number);
    }
  }
}

// Returns whether a line was being edited.
static bool restore_terminal(struct termios *found) {
  bool was_editing = job.has_terminal && tcgetattr(STDIN_FILENO, found) == 0 && !(found->c_lflag & ICANON);
  if (was_editing && isatty(STDOUT_FILENO)) {
    (void)!write(STDOUT_FILENO, PASTE_MARKS_OFF, strlen(PASTE_MARKS_OFF));
  }
  if (job.has_terminal) {
    tcsetattr(STDIN_FILENO, TCSANOW, &job.settings);
  }
  return was_editing;
}

static void suspend(void) {
  struct termios editing;
  signal_ranks(SIGSTOP);
  bool was_editing = restore_terminal(&editing);
  (void)raise(SIGSTOP);
  if (was_editing) {
    tcsetattr(STDIN_FILENO, TCSANOW, &editing);
    (void)!write(STDOUT_FILENO, PASTE_MARKS_ON, strlen(PASTE_MARKS_ON));
  }
  signal_ranks(SIGCONT);
}

static void pass_on(int signal_number) {
  int status = 0;
  if (signal_number == SIGCHLD) {
    if (waitpid(job.mpirun, &status, WNOHANG) == job.mpirun) {
      restore_terminal(&(struct termios){0});
      exit(WIFEXITED(status) ? WEXITSTATUS(status) : SIGNAL_EXIT_BASE + WTERMSIG(status));
    }
  } else if (signal_number == SIGINT) {
    signal_ranks(SIGINT);
  } else if (signal_number == SIGTSTP) {
    suspend();
  } else {
    kill(job.mpirun, signal_number == SIGUSR1 ? SIGUSR1 : SIGTERM);
  }
}

static _Noreturn void run_proxy(int listener, int signals) {
  for (;;) {
    struct pollfd sources[] = {{.fd = listener, .events = POLLIN}, {.fd = signals, .events = POLLIN}};
    struct signalfd_siginfo received;
    poll(sources, 2, -1);
    if (sources[0].revents) {
      serve_rank(listener);
    }
    if (sources[1].revents && read(signals, &received, sizeof received) == sizeof received) {
      pass_on((int)received.ssi_signo);
    }
  }
}

void fork_terminal_proxy(int ranks) {
  static const int passed_on[] = {SIGCHLD, SIGINT, SIGTSTP, SIGHUP, SIGQUIT, SIGTERM, SIGUSR1};
  sigset_t blocked, usual;
  sigemptyset(&blocked);
  for (size_t i = 0; i < sizeof passed_on / sizeof *passed_on; i++) {
    sigaddset(&blocked, passed_on[i]);
  }
  (void)signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &blocked, &usual);
  job.rank_count = ranks;
  job.ranks = calloc((size_t)ranks, sizeof *job.ranks);
  job.has_terminal = tcgetattr(STDIN_FILENO, &job.settings) == 0;
  int listener = listen_for_ranks(), signals = signalfd(-1, &blocked, SFD_CLOEXEC);
  require(job.ranks && signals >= 0 && (job.mpirun = fork()) >= 0);
  if (job.mpirun > 0) {
    run_proxy(listener, signals);
  }
  // The ranks clean up after a launcher that was killed.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setsid();
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  sigprocmask(SIG_SETMASK, &usual, NULL);
}
