// An entry is named after its key, and holds the image and then a checksum. It appears by a rename, so ranks that race
// each see a whole one or none.
#include "backend/cuda/fusion/kernel_cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_ENTRY_BYTES = 64 << 20 };

static bool find_entry(XXH128_hash_t key, const char *suffix, char path[PATH_MAX]) {
  static const char *const PLACES[][2] = {
      {"DDP_KERNEL_CACHE", ""}, {"XDG_CACHE_HOME", "/ddp-lua/kernels"}, {"HOME", "/.cache/ddp-lua/kernels"}};
  for (size_t i = 0; i < sizeof PLACES / sizeof *PLACES; i++) {
    const char *root = getenv(PLACES[i][0]);
    if (root && root[0]) {
      return snprintf(path, PATH_MAX, "%s%s/%016" PRIx64 "%016" PRIx64 "%s", root, PLACES[i][1], key.high64, key.low64,
                      suffix) < PATH_MAX;
    }
  }
  return false;
}

// It depends on the key, so an entry under another's name does not pass.
static XXH64_hash_t checksum_of(XXH128_hash_t key, KernelImage image) {
  return XXH3_64bits_withSeed(image.data, image.bytes, key.low64);
}

// An entry is code that we run, so another user's is not believed.
static bool may_be_entry(const struct stat *status) {
  return S_ISREG(status->st_mode) && (status->st_uid == geteuid() || status->st_uid == 0) &&
         status->st_size > (off_t)sizeof(XXH64_hash_t) && status->st_size <= MOST_ENTRY_BYTES;
}

KernelImage kernel_cache_read(XXH128_hash_t key) {
  char path[PATH_MAX];
  int file = find_entry(key, "", path) ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
  if (file < 0) {
    return (KernelImage){0};
  }
  struct stat status;
  KernelImage image = {0};
  XXH64_hash_t checksum = 0;
  if (fstat(file, &status) == 0 && may_be_entry(&status)) {
    image.bytes = (size_t)status.st_size - sizeof checksum;
    image.data = malloc(image.bytes);
  }
  if (image.data &&
      (read(file, image.data, image.bytes) != (ssize_t)image.bytes ||
       read(file, &checksum, sizeof checksum) != sizeof checksum || checksum != checksum_of(key, image))) {
    free(image.data);
    image.data = NULL;
  }
  close(file);
  return image;
}

static void make_folders_above(char *path) {
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    mkdir(path, S_IRWXU);
    *slash = '/';
  }
}

void kernel_cache_write(XXH128_hash_t key, KernelImage image) {
  char path[PATH_MAX], draft[PATH_MAX];
  if (!find_entry(key, "", path) || !find_entry(key, ".XXXXXX", draft)) {
    return;
  }
  make_folders_above(path);
  int file = mkostemp(draft, O_CLOEXEC);
  if (file < 0) {
    return;
  }
  XXH64_hash_t checksum = checksum_of(key, image);
  bool is_whole = write(file, image.data, image.bytes) == (ssize_t)image.bytes &&
                  write(file, &checksum, sizeof checksum) == sizeof checksum;
  if (close(file) != 0 || !is_whole || rename(draft, path) != 0) {
    unlink(draft);
  }
}
