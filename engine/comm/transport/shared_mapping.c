#include "comm/transport/shared_mapping.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// How the others reach the first rank's file. In another container the path may lead to some other file.
typedef struct Address {
  char path[64];
  dev_t device;
  ino_t inode;
} Address;

bool is_true_on_all(MPI_Comm communicator, int condition) {
  MPI_Allreduce(MPI_IN_PLACE, &condition, 1, MPI_INT, MPI_LAND, communicator);
  return condition;
}

static int create_file(size_t bytes, Address *address) {
  int file = memfd_create("ddp-lua", MFD_CLOEXEC);
  struct stat status;
  if (file < 0) {
    return -1;
  }
  if (ftruncate(file, (off_t)bytes) != 0 || fstat(file, &status) != 0) {
    close(file);
    return -1;
  }
  (void)snprintf(address->path, sizeof address->path, "/proc/%d/fd/%d", getpid(), file);
  address->device = status.st_dev;
  address->inode = status.st_ino;
  return file;
}

static int open_file(const Address *address) {
  struct stat status;
  bool is_there =
      stat(address->path, &status) == 0 && status.st_dev == address->device && status.st_ino == address->inode;
  return is_there ? open(address->path, O_RDWR | O_CLOEXEC) : -1;
}

void *shared_mapping_new(MPI_Comm communicator, size_t bytes) {
  int rank = 0;
  MPI_Comm_rank(communicator, &rank);
  Address address = {0};
  int file = rank == 0 ? create_file(bytes, &address) : -1;
  MPI_Bcast(&address, sizeof address, MPI_BYTE, 0, communicator);
  file = rank == 0 ? file : open_file(&address);
  void *start = file < 0 ? MAP_FAILED : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  bool all_have_it = is_true_on_all(communicator, start != MAP_FAILED);
  if (file >= 0) {
    close(file);
  }
  if (!all_have_it && start != MAP_FAILED) {
    munmap(start, bytes);
  }
  return all_have_it ? start : NULL;
}
