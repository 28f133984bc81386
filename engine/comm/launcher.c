#include "comm/launcher.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <mpi.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "core/process.h"

static pid_t launcher;
static bool is_parent;
static pid_t supervisor;
static int children_pipe = -1;
static _Atomic int rank;
static int ranks, local_ranks;
static char session_folder[PATH_MAX];

static bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

static bool is_launcher(const Process *process) {
  static const char *const starts[] = {"mpirun", "mpiexec", "orterun", "orted", "prterun", "prted"};
  for (size_t i = 0; i < sizeof starts / sizeof *starts; i++) {
    if (starts_with(process->name, starts[i])) {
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

int launcher_local_size(void) {
  int size =
      number_in(getenv("OMPI_COMM_WORLD_LOCAL_SIZE") ? "OMPI_COMM_WORLD_LOCAL_SIZE" : "SLURM_STEP_TASKS_PER_NODE");
  return size > 0 ? size : 1;
}

int launcher_local_rank(void) { return number_in("OMPI_COMM_WORLD_LOCAL_RANK"); }

// The folder is removed in the end, so only a name that Open MPI gives to a single job's is trusted: "pid.PID" or
// "jf.JOB" in version 4, and one with the launcher's process id among its parts in version 5.
static void find_session_folder(void) {
  const char *folder = getenv("OMPI_MCA_orte_jobfam_session_dir");
  folder = folder ? folder : getenv("PMIX_SERVER_TMPDIR");
  const char *name = folder && ranks > 0 ? strrchr(folder, '/') : NULL;
  if (!name) {
    return;
  }
  // mpirun may have died before this rank could find it.
  if (!launcher && launched_ranks_if_on_one_host() && (starts_with(name, "/pid.") || starts_with(name, "/ompi."))) {
    pid_t named = (pid_t)strtol(strchr(name, '.') + 1, NULL, 10);
    launcher = named > 0 && !process_of(named).is_alive && has_lost_output() ? named : 0;
  }
  char parts[NAME_MAX + 3], id[16];
  (void)snprintf(parts, sizeof parts, "%s.", name);
  (void)snprintf(id, sizeof id, ".%d.", launcher);
  if (starts_with(name, "/pid.") || starts_with(name, "/jf.") || (launcher && strstr(parts, id))) {
    (void)snprintf(session_folder, sizeof session_folder, "%s", folder);
  }
}

void launcher_find(void) {
  rank = getenv("PMIX_RANK") ? number_in("PMIX_RANK") : number_in("PMI_RANK");
  ranks = number_in("OMPI_COMM_WORLD_SIZE");
  local_ranks = number_in("OMPI_COMM_WORLD_LOCAL_SIZE");
  // A wrapper script or a debugger may stand between the two.
  for (pid_t id = getppid(); ranks > 0 && id > 0 && !launcher;) {
    Process process = process_of(id);
    launcher = is_launcher(&process) ? id : 0;
    id = process.parent;
  }
  is_parent = launcher == getppid();
  pid_t named = number_in(SUPERVISOR_VARIABLE);
  supervisor = launcher && process_of(launcher).parent == named ? named : 0;
  find_session_folder();
}

void launcher_set_rank(int world_rank) { rank = world_rank; }
int launcher_pid(void) { return launcher; }
int launched_rank(void) { return rank; }
int launched_ranks_if_on_one_host(void) { return ranks == local_ranks ? ranks : 0; }
const char *launcher_session_folder(void) { return *session_folder ? session_folder : NULL; }

void launcher_pass_on_termination(void) {
  static bool is_passed_on;
  if (launcher && !is_passed_on && launcher_local_rank() == 0 &&
      has_signal(process_of(launcher).pending_signals, SIGTERM)) {
    is_passed_on = true;
    sigqueue(getpid(), SIGTERM, (union sigval){0});
  }
}

// The children inherit the reading end of a pipe, and this process alone holds the other. When that closes, the kernel
// sends the process group the signal that would announce input, which is set to be SIGKILL.
void launcher_tie_children(void) {
  int ends[2];
  if (launcher && getpgrp() == getpid() && pipe(ends) == 0) {
    children_pipe = ends[0];
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    fcntl(children_pipe, F_SETOWN, -getpgrp());
    fcntl(children_pipe, F_SETSIG, SIGKILL);
    fcntl(children_pipe, F_SETFL, O_ASYNC);
  }
}

void launcher_release_children(void) {
  if (children_pipe >= 0) {
    fcntl(children_pipe, F_SETFL, 0);
  }
}

bool launcher_is_gone(void) { return launcher && (is_parent ? getppid() != launcher : !process_of(launcher).is_alive); }

// Whether the launcher's command line holds any of the texts, which end with NULL. So it does if it cannot be read.
static bool command_line_may_hold(const char *const *texts) {
  char path[64], words[4096];
  (void)snprintf(path, sizeof path, "/proc/%d/cmdline", launcher);
  FILE *file = fopen(path, "re");
  if (!file) {
    return true;
  }
  size_t length = fread(words, 1, sizeof words, file);
  (void)fclose(file);
  while (*texts && !memmem(words, length, *texts, strlen(*texts))) {
    texts++;
  }
  return *texts != NULL;
}

bool launcher_chose_binding(void) {
  if (getenv("PRTE_LAUNCHED")) {
    static const char *const own_choices[] = {"pe-list", "PE-LIST", "-cpu-", "rankfile", "none", NULL};
    return !command_line_may_hold(own_choices);
  }
  bool user_named_cores = getenv("OMPI_MCA_hwloc_base_cpu_set") || getenv("OMPI_MCA_hwloc_base_cpu_list") ||
                          getenv("OMPI_MCA_orte_rankfile") || getenv("OMPI_MCA_rmaps_rank_file_path");
  return getenv("OMPI_MCA_orte_bound_at_launch") && !user_named_cores;
}

static bool is_daemon(void) {
  Process process = process_of(launcher);
  return starts_with(process.name, "orted") || starts_with(process.name, "prted");
}

int launcher_output_process(void) {
  if (!getenv("OMPI_COMM_WORLD_SIZE") && !getenv("PMIX_RANK") && !getenv("PMI_RANK")) {
    return getpid();
  }
  // A daemon on another host passes output on, and these options tag each piece or copy it to files.
  static const char *const options[] = {"-tag-output", "-timestamp-output", "-output-filename", "-xml", NULL};
  static const char *const options_of_5[] = {"-output", "-xml", NULL};
  return is_daemon() || command_line_may_hold(getenv("PRTE_LAUNCHED") ? options_of_5 : options) ? 0 : launcher;
}

static void for_each_segment(int (*action)(const char *path)) {
  FILE *maps = fopen("/proc/self/maps", "re");
  if (!maps) {
    return;
  }
  for (char line[PATH_MAX + 128]; fgets(line, sizeof line, maps);) {
    char *name = strrchr(line, '/');
    if (name && (starts_with(name, "/vader_segment.") || starts_with(name, "/sm_segment."))) {
      name[strcspn(name, " \n")] = '\0'; // Before " (deleted)".
      action(strchr(line, '/'));
    }
  }
  (void)fclose(maps);
}

// Returns 0 if it was not there yet.
static int create_empty_file(const char *path) {
  int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  return file < 0 ? -1 : close(file);
}

void launcher_unlink_segments(void) { for_each_segment(unlink); }
void launcher_restore_segment_names(void) { for_each_segment(create_empty_file); }

// An interrupted mpirun reads no more output.
static void await_output_read(void) {
  enum { POLLS = 500, POLL_EVERY_NANOSECONDS = 2000000 };
  int unread = 0;
  for (int polls = 0; polls < POLLS && ioctl(STDERR_FILENO, FIONREAD, &unread) == 0 && unread > 0; polls++) {
    nanosleep(&(struct timespec){.tv_nsec = POLL_EVERY_NANOSECONDS}, NULL);
  }
}

// Version 5's mpirun prints a banner for every abort, but none when it is interrupted. It then exits with 1, so for
// another code it takes a supervisor to report that. Returns whether the job will end.
static bool interrupt_mpirun(int exit_code) {
  if (!getenv("PRTE_LAUNCHED") || !*session_folder || is_daemon() || !(supervisor || exit_code == 1)) {
    return false;
  }
  await_output_read();
  if (supervisor) {
    return sigqueue(supervisor, SUPERVISOR_ABORT_SIGNAL, (union sigval){.sival_int = exit_code}) == 0;
  }
  // At a second interrupt it would exit without cleaning up.
  char marker[PATH_MAX + 32];
  (void)snprintf(marker, sizeof marker, "%s/ddp-lua.interrupted", session_folder);
  return create_empty_file(marker) != 0 || kill(launcher, SIGINT) == 0;
}

void launcher_abort(int exit_code) {
  if (interrupt_mpirun(exit_code)) {
    for (;;) {
      pause();
    }
  }
  // MPI_Abort prints a banner and then calls this function of PMIx, which Open MPI has loaded unless it has its own
  // copy.
  int (*pmix_abort)(int status, const char *message, void *processes, size_t count) = NULL;
  *(void **)&pmix_abort = launcher ? dlsym(RTLD_DEFAULT, "PMIx_Abort") : NULL;
  if (!pmix_abort || pmix_abort(exit_code, NULL, NULL, 0) != 0) {
    MPI_Abort(MPI_COMM_WORLD, exit_code);
  }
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
  // Version 4 has a folder above it, which is shared by the user's jobs, and goes only if it is empty.
  char *last = strrchr(session_folder, '/');
  if (last && (starts_with(last, "/pid.") || starts_with(last, "/jf."))) {
    *last = '\0';
    rmdir(session_folder);
  }
  *session_folder = '\0';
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
  enum { POLLS = 200, POLL_EVERY_NANOSECONDS = 20000000, MOST_FILES = 1 << 16 };
  static atomic_bool is_scheduled;
  if (!launcher || atomic_exchange(&is_scheduled, true)) {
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
  for (int polls = 0; process_of(launcher).is_alive; polls++) {
    if (polls == POLLS) {
      kill_launcher_and_children();
      break;
    }
    nanosleep(&(struct timespec){.tv_nsec = POLL_EVERY_NANOSECONDS}, NULL);
  }
  // Version 4's mpirun may crash before it cleans up, when it ends ranks that wait in MPI_Finalize.
  if (access(session_folder, F_OK) == 0) {
    remove_files();
  }
  _exit(EXIT_SUCCESS);
}
