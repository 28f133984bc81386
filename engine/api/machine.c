// What a user may want to know of the libraries, the memory and the terminal that this process has.
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend/devices.h"
#include "comm/job.h"
#include "comm/launcher.h"
#include "core/host_capacity.h"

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
      .memory_bytes = host_capacity_bytes(),
  };
}

static int columns_of(int descriptor) {
  struct winsize size;
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0) {
    return 0;
  }
  return size.ws_col > 0 ? size.ws_col : USUAL_COLUMNS;
}

int ddp_terminal_columns(void) {
  int columns = columns_of(STDOUT_FILENO), writer = launcher_output_process();
  if (!columns || writer == getpid()) {
    return columns;
  }
  // A rank always writes to a terminal of mpirun's making, so only mpirun's own output tells.
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/1", writer);
  struct stat status;
  if (!writer || stat(path, &status) != 0 || !S_ISCHR(status.st_mode)) {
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
