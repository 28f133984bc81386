#include "comm/launcher.h"

#include <dlfcn.h>
#include <ftw.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef struct Process {
  char name[32];
  bool is_alive;
  pid_t parent;
} Process;

static pid_t launcher;
static bool is_parent;
static _Atomic int rank;
static int ranks, local_ranks;
static char session_folder[PATH_MAX];
static bool *is_quiet;

static Process process_of(pid_t id) {
  char path[64], line[256] = "";
  (void)snprintf(path, sizeof path, "/proc/%d/stat", id);
  FILE *file = fopen(path, "re");
  if (!file) {
    return (Process){.is_alive = kill(id, 0) == 0};
  }
  Process process = {0};
  const char *name = fgets(line, sizeof line, file) ? strchr(line, '(') : NULL, *end = strrchr(line, ')');
  if (name && end && strlen(end) > strlen(") S ")) {
    (void)snprintf(process.name, sizeof process.name, "%.*s", (int)(end - name - 1), name + 1);
    process.is_alive = end[2] != 'Z' && end[2] != 'X';
    process.parent = (pid_t)strtol(end + 3, NULL, 10);
  }
  (void)fclose(file);
  return process;
}

static bool is_launcher(const Process *process) {
  static const char *const starts[] = {"mpirun", "mpiexec", "orterun", "orted"};
  for (size_t i = 0; i < sizeof starts / sizeof *starts; i++) {
    if (strncmp(process->name, starts[i], strlen(starts[i])) == 0) {
      return true;
    }
  }
  return false;
}

// In a container a living launcher is invisible too, but still reads what this rank prints.
static bool has_lost_output(void) {
  struct pollfd output = {.fd = STDERR_FILENO};
  return poll(&output, 1, 0) == 1 && (output.revents & POLLERR);
}

static int number_in(const char *variable) {
  const char *text = getenv(variable);
  return text ? (int)strtol(text, NULL, 10) : 0;
}

// How many processes the launcher says that it started, or NULL.
static const char *announced_size(void) {
  static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
  const char *size = NULL;
  for (size_t i = 0; !size && i < sizeof names / sizeof *names; i++) {
    size = getenv(names[i]);
  }
  return size;
}

bool launcher_announces_size(void) { return announced_size() != NULL; }

bool launcher_started_peers(void) {
  const char *size = announced_size();
  return size ? strcmp(size, "1") != 0 : getenv("PMIX_RANK") != NULL;
}

void launcher_find(void) {
  rank = getenv("PMIX_RANK") ? number_in("PMIX_RANK") : number_in("PMI_RANK");
  ranks = number_in("OMPI_COMM_WORLD_SIZE");
  local_ranks = number_in("OMPI_COMM_WORLD_LOCAL_SIZE");
  is_quiet = dlsym(RTLD_DEFAULT, "orte_execute_quiet");
  // A wrapper script or a debugger may stand between the two.
  for (pid_t id = getppid(); ranks > 0 && id > 0 && !launcher;) {
    Process process = process_of(id);
    launcher = is_launcher(&process) ? id : 0;
    id = process.parent;
  }
  is_parent = launcher == getppid();
  const char *folder = getenv("OMPI_MCA_orte_jobfam_session_dir");
  const char *name = folder ? strrchr(folder, '/') : NULL;
  if (name && (strncmp(name, "/pid.", strlen("/pid.")) == 0 || strncmp(name, "/jf.", strlen("/jf.")) == 0)) {
    (void)snprintf(session_folder, sizeof session_folder, "%s", folder);
  }
  // The folder is named for mpirun, which may have died before this rank could find it.
  if (!launcher && name && launched_ranks_if_on_one_host() && strncmp(name, "/pid.", strlen("/pid.")) == 0) {
    pid_t named = (pid_t)strtol(name + strlen("/pid."), NULL, 10);
    launcher = named > 0 && !process_of(named).is_alive && has_lost_output() ? named : 0;
  }
}

void launcher_set_rank(int world_rank) { rank = world_rank; }
int launcher_pid(void) { return launcher; }
int launched_rank(void) { return rank; }
int launched_ranks_if_on_one_host(void) { return ranks == local_ranks ? ranks : 0; }
const char *launcher_session_folder(void) { return *session_folder ? session_folder : NULL; }

bool launcher_is_gone(void) { return launcher && (is_parent ? getppid() != launcher : !process_of(launcher).is_alive); }

void launcher_unlink_segments(void) {
  static const char prefix[] = "/vader_segment.";
  FILE *maps = is_quiet ? fopen("/proc/self/maps", "re") : NULL;
  if (!maps) {
    return;
  }
  for (char line[PATH_MAX + 128]; fgets(line, sizeof line, maps);) {
    line[strcspn(line, "\n")] = '\0';
    const char *path = strchr(line, '/');
    if (path && strncmp(strrchr(path, '/'), prefix, strlen(prefix)) == 0) {
      unlink(path);
    }
  }
  (void)fclose(maps);
}

// Other ranks remove the same files, so a failure means nothing.
static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  (void)remove(path);
  return 0;
}

static void remove_files(void) {
  enum { OPEN_FOLDERS = 8, ATTEMPTS = 5 };
  for (int attempt = 0; attempt < ATTEMPTS && access(session_folder, F_OK) == 0; attempt++) {
    nftw(session_folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
  }
  // The folder above is shared by the user's jobs, and goes only if it is empty.
  char *last = strrchr(session_folder, '/');
  if (last) {
    *last = '\0';
    rmdir(session_folder);
    *session_folder = '\0';
  }
  // These come last, since the main thread may still be making them.
  launcher_unlink_segments();
}

void launcher_exit_as_orphan(void) {
  remove_files();
  // The launcher gave this rank a process group of its own, which holds the programs that its script has started.
  if (getpgrp() == getpid()) {
    kill(0, SIGKILL);
  }
  _exit(EXIT_FAILURE);
}

void open_mpi_hush(void) {
  if (is_quiet) {
    *is_quiet = true;
  }
}

// Among them are the remote shells that hang on the unreachable host.
static void kill_launcher_and_children(void) {
  char path[64], list[4096] = "";
  (void)snprintf(path, sizeof path, "/proc/%d/task/%d/children", launcher, launcher);
  FILE *file = fopen(path, "re");
  char *next = file ? fgets(list, sizeof list, file) : NULL;
  remove_files();
  kill(launcher, SIGKILL);
  // A number with no space after it was cut short.
  for (long child = 0; next && (child = strtol(next, &next, 10)) > 0 && *next == ' ';) {
    kill((pid_t)child, SIGKILL);
  }
  if (file) {
    (void)fclose(file);
  }
}

void launcher_kill_after_grace(void) {
  enum { LOOKS = 200, LOOK_EVERY_NANOSECONDS = 20000000, MOST_FILES = 1 << 16 };
  static atomic_bool is_limited;
  if (!launcher || atomic_exchange(&is_limited, true)) {
    return;
  }
  // The launcher kills this rank's process group, perhaps before the child has run, and waits until its output closes.
  pid_t child = fork();
  if (child >= 0) {
    setpgid(child, child);
  }
  if (child != 0) {
    return;
  }
  for (int file = 0; file < MOST_FILES; file++) {
    close(file);
  }
  for (int look = 0; process_of(launcher).is_alive; look++) {
    if (look == LOOKS) {
      kill_launcher_and_children();
      break;
    }
    nanosleep(&(struct timespec){.tv_nsec = LOOK_EVERY_NANOSECONDS}, NULL);
  }
  _exit(EXIT_SUCCESS);
}
