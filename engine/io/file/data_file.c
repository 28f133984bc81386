#include "io/file/data_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "io/file/input.h"

enum { BLOCK_BYTES = 1 << 18, MOST_BLOCKS = 1 << 14 };

static void destroy_file(void *self) {
  DataFile *file = self;
  if (file->descriptor >= 0) {
    close(file->descriptor);
  }
  free(file);
}

DataFile *data_file_open(const char *path) {
  int descriptor = input_descriptor(input_open_plain(path));
  DataFile *file = object_new(sizeof *file, destroy_file);
  file->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  struct stat status;
  if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0) {
    fail("cannot open %s: %s", path, strerror(errno));
  }
  file->path = intern(path);
  file->bytes = status.st_size;
  file->modified = status.st_mtim;
  return file;
}

static bool is_unchanged(const DataFile *file) {
  struct stat status;
  if (fstat(file->descriptor, &status) != 0) {
    fail("cannot read %s: %s", file->path, strerror(errno));
  }
  return status.st_size == file->bytes && status.st_mtim.tv_sec == file->modified.tv_sec &&
         status.st_mtim.tv_nsec == file->modified.tv_nsec;
}

void data_file_read(const DataFile *file, int64_t offset, int64_t bytes, void *destination) {
  REQUIRE(offset >= 0 && bytes >= 0 && bytes <= file->bytes - offset, "cannot read past the end of %s", file->path);
  int64_t done = 0;
  for (ssize_t count = -1; done < bytes && count != 0; done += count > 0 ? count : 0) {
    count = pread(file->descriptor, (char *)destination + done, bytes - done, offset + done);
    REQUIRE(count >= 0 || errno == EINTR, "cannot read %s: %s", file->path, strerror(errno));
  }
  REQUIRE(done == bytes && is_unchanged(file),
          "%s has been written to since it was opened; finish writing it first, and on one rank only", file->path);
}

uint64_t data_file_digest(const DataFile *file) {
  char *block = pool_allocate(BLOCK_BYTES, 1);
  int64_t blocks = (file->bytes + BLOCK_BYTES - 1) / BLOCK_BYTES, taken = blocks < MOST_BLOCKS ? blocks : MOST_BLOCKS;
  uint64_t digest = file->bytes;
  for (int64_t i = 0; i < taken; i++) {
    int64_t offset = (i == 0 ? 0 : i * (blocks - 1) / (taken - 1)) * BLOCK_BYTES;
    int64_t bytes = file->bytes - offset < BLOCK_BYTES ? file->bytes - offset : BLOCK_BYTES;
    data_file_read(file, offset, bytes, block);
    digest = XXH3_64bits_withSeed(block, bytes, digest);
  }
  return digest;
}
