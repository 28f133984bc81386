#include "cli/launch/rank_registry.h"

#include <errno.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "cli/options.h"
#include "cli/terminal/terminal_proxy.h"
#include "comm/launcher.h"
#include "core/process.h"

#define ADDRESS_VARIABLE "DDP_SUPERVISOR_SOCKET"

static struct {
  int listener, size;
  pid_t session;
  pid_t *processes; // By rank.
} registry;

// The system picks the socket's name, which is in no folder.
int registry_open(int ranks) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  socklen_t length = sizeof address;
  registry.size = ranks;
  registry.processes = calloc((size_t)ranks, sizeof *registry.processes);
  int listener = registry.listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  bool is_open = registry.processes && bind(listener, (struct sockaddr *)&address, sizeof address.sun_family) == 0 &&
                 listen(listener, ranks) == 0 && getsockname(listener, (struct sockaddr *)&address, &length) == 0;
  return is_open && setenv(ADDRESS_VARIABLE, address.sun_path + 1, 1) == 0 ? listener : -1;
}

// Anyone can connect, but only this user's processes in mpirun's session are served.
void registry_accept(pid_t mpirun, RankSettings settings) {
  int connection = accept(registry.listener, NULL, NULL), rank = 0;
  struct ucred peer = {0};
  socklen_t size = sizeof peer;
  registry.session = getsid(mpirun);
  if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid() &&
      getsid(peer.pid) == registry.session && read(connection, &rank, sizeof rank) == sizeof rank && rank >= 0 &&
      rank < registry.size) {
    registry.processes[rank] = peer.pid;
    send(connection, &settings, sizeof settings, MSG_NOSIGNAL);
    if (settings.has_prompt) {
      send_streams(connection);
    }
  }
  close(connection);
}

pid_t registry_process(int rank) {
  pid_t id = registry.processes[rank];
  return id > 0 && getsid(id) == registry.session ? id : 0;
}

// The rank of a supervisor that was killed goes on, until its watchdog removes the job's files and ends it.
static void fail_unless_orphaned(int rank, int reason) {
  const char *supervisor = getenv(SUPERVISOR_VARIABLE);
  if (supervisor && process_of((pid_t)strtol(supervisor, NULL, 10)).is_alive) {
    exit_with_usage_error("rank %d cannot reach the process that -n started: %s", rank, strerror(reason));
  }
}

void register_with_supervisor(void) {
  const char *name = getenv(ADDRESS_VARIABLE), *rank_text = getenv("OMPI_COMM_WORLD_RANK");
  if (!name || !rank_text) {
    return;
  }
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  size_t length = strnlen(name, sizeof address.sun_path - 1);
  memcpy(address.sun_path + 1, name, length);
  int rank = (int)strtol(rank_text, NULL, 10), connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  unsetenv(ADDRESS_VARIABLE);

  RankSettings settings = {0};
  if (connect(connection, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + length) != 0 ||
      send(connection, &rank, sizeof rank, MSG_NOSIGNAL) != sizeof rank ||
      read(connection, &settings, sizeof settings) != sizeof settings ||
      (settings.has_prompt && !receive_streams(connection, rank == 0))) {
    fail_unless_orphaned(rank, errno);
  }
  close(connection);
  if (settings.ignores_hangup) {
    (void)signal(SIGHUP, SIG_IGN);
  }
  if (settings.is_preempted) {
    (void)raise(SIGUSR1);
  }
}
