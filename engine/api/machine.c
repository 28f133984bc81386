// What a user may want to know of the libraries, the memory and the terminal that this process has.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend/devices.h"
#include "comm/job.h"
#include "comm/launcher.h"
#include "core/host_memory.h"

enum { USUAL_COLUMNS = 80 };

void ddp_machine_describe(ddp_machine *machine) {
  static char mpi_version[MPI_MAX_LIBRARY_VERSION_STRING];
  int length = 0;
  MPI_Get_library_version(mpi_version, &length);
  const Group *world = job_world();
  *machine = (ddp_machine){
      .mpi_version = mpi_version,
      .onednn_version = backend_onednn_version(),
      .why_no_gpu = backend_why_no_gpu(),
      .host_transport = world->host_transport ? world->host_transport->name : NULL,
      .gpu_transport = world->gpu_transport ? world->gpu_transport->name : NULL,
      .memory_bytes = host_memory_capacity(),
  };
}

static int columns_of(int descriptor) {
  struct winsize size;
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0) {
    return 0;
  }
  return size.ws_col > 0 ? size.ws_col : USUAL_COLUMNS;
}

// A daemon on another host passes output on, and some of mpirun's options tag each piece or copy it to files.
static bool writes_output_as_it_is(int launcher) {
  char path[64], words[4096];
  snprintf(path, sizeof path, "/proc/%d/cmdline", launcher);
  FILE *file = fopen(path, "re");
  if (!file) {
    return false;
  }
  size_t length = fread(words, 1, sizeof words - 1, file);
  fclose(file);
  words[length] = '\0';
  static const char *const options[] = {"-tag-output", "-timestamp-output", "-output-filename", "-xml"};
  for (size_t i = 0; i < sizeof options / sizeof *options; i++) {
    if (memmem(words, length, options[i], strlen(options[i]))) {
      return false;
    }
  }
  return !strstr(words, "orted");
}

int ddp_terminal_columns(void) {
  int columns = columns_of(STDOUT_FILENO);
  if (!columns || !(getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMIX_RANK") || getenv("PMI_RANK"))) {
    return columns;
  }
  // A rank always writes to a terminal of mpirun's making, so only mpirun's own output tells.
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/1", launcher_pid());
  struct stat status;
  if (!writes_output_as_it_is(launcher_pid()) || stat(path, &status) != 0 || !S_ISCHR(status.st_mode)) {
    return 0;
  }
  int output = open(path, O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (output < 0) {
    return 0;
  }
  columns = columns_of(output);
  close(output);
  return columns;
}
