#include "io/file/temporaries.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "core/object.h"

#define PREFIX ".ddp-partial-"

enum { MOST_ATTEMPTS = 100, ABANDONED_SECONDS = 3600, ENTRIES_PER_SWEEP = 1000 };

static const char *own_prefix(void) {
  char host[HOST_NAME_MAX + 1] = {0};
  gethostname(host, HOST_NAME_MAX);
  return pool_format(PREFIX "%08" PRIx32 "-", (uint32_t)XXH3_64bits(host, strlen(host)));
}

static uint64_t fresh_number(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return XXH3_64bits_withSeed(&now, sizeof now, getpid());
}

// Another process's sweep can remove the file before it is locked. Where there are no locks, no sweep does.
static bool lock_new_file(int descriptor) {
  struct stat status;
  bool is_taken = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  return !is_taken && fstat(descriptor, &status) == 0 && status.st_nlink > 0;
}

Temporary temporary_create(const char *folder, mode_t mode) {
  for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
    const char *path = pool_format("%s%s%016" PRIx64, folder, own_prefix(), fresh_number());
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (descriptor >= 0 && lock_new_file(descriptor)) {
      return (Temporary){path, descriptor};
    }
    if (descriptor >= 0) {
      close(descriptor);
    } else if (errno != EEXIST) {
      break;
    }
  }
  return (Temporary){NULL, -1};
}

static void remove_if_abandoned(int folder, const char *name, bool is_from_this_host) {
  int descriptor = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) {
    return;
  }
  bool is_unlocked = flock(descriptor, LOCK_SH | LOCK_NB) == 0, is_locked = !is_unlocked && errno == EWOULDBLOCK;
  struct stat status;
  bool is_old = fstat(descriptor, &status) == 0 && time(NULL) - status.st_mtime > ABANDONED_SECONDS;
  if ((is_unlocked && is_from_this_host) || (is_old && !is_locked)) {
    unlinkat(folder, name, 0);
  }
  close(descriptor);
}

void temporaries_sweep(const char *folder) {
  // Listing a large folder at every save would make filling it quadratic, so such a one is left alone for a while.
  static uint64_t large_folder;
  static int64_t sweeps_to_skip;
  uint64_t this_folder = XXH3_64bits(folder, strlen(folder));
  if (this_folder == large_folder && sweeps_to_skip-- > 0) {
    return;
  }
  const char *own = own_prefix();
  DIR *listing = opendir(folder);
  if (!listing) {
    return;
  }
  int64_t count = 0;
  for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing), count++) {
    if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) == 0) {
      remove_if_abandoned(dirfd(listing), entry->d_name, strncmp(entry->d_name, own, strlen(own)) == 0);
    }
  }
  closedir(listing);
  if (count >= ENTRIES_PER_SWEEP) {
    large_folder = this_folder;
    sweeps_to_skip = count / ENTRIES_PER_SWEEP;
  }
}
