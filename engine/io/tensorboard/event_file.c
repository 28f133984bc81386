#include "io/tensorboard/event_file.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "io/file/folder.h"

enum { LENGTH_BYTES = 8, CHECKSUM_BYTES = 4, HEADER_BYTES = LENGTH_BYTES + CHECKSUM_BYTES, MOST_NAMES_TRIED = 100 };

struct ddp_event_file {
  Object object;
  int descriptor;
  off_t size; // Of its whole records.
  char path[];
};

static uint32_t crc32c(const uint8_t *data, size_t bytes) {
  static uint32_t table[256];
  if (!table[1]) {
    for (uint32_t byte = 0; byte < 256; byte++) {
      uint32_t remainder = byte;
      for (int bit = 0; bit < 8; bit++) {
        remainder = (remainder >> 1) ^ (remainder & 1 ? 0x82F63B78 : 0);
      }
      table[byte] = remainder;
    }
  }
  uint32_t sum = UINT32_MAX;
  for (size_t i = 0; i < bytes; i++) {
    sum = (sum >> 8) ^ table[(sum ^ data[i]) & 0xFF];
  }
  return ~sum;
}

// The format stores a checksum rotated and offset, right after what it covers.
static void append_checksum(uint8_t *data, size_t bytes) {
  uint32_t sum = crc32c(data, bytes);
  uint32_t masked = htole32(((sum >> 15) | (sum << 17)) + 0xA282EAD8);
  memcpy(data + bytes, &masked, CHECKSUM_BYTES);
}

static void destroy_file(void *self) {
  EventFile *file = self;
  if (file->descriptor >= 0) {
    close(file->descriptor);
  }
  free(file);
}

double event_wall_time(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

// TensorBoard reads a folder's files in the order of their names, so a name starts with the exact time.
EventFile *event_file_create(const char *folder, const char *suffix) {
  folder_make(folder);
  char host[HOST_NAME_MAX + 1] = "";
  gethostname(host, HOST_NAME_MAX);
  for (int attempt = 1;; attempt++) {
    const char *path =
        pool_format("%s/events.out.tfevents.%017.6f.%s.%d%s", folder, event_wall_time(), host, getpid(), suffix);
    EventFile *file = object_new(sizeof *file + strlen(path) + 1, destroy_file);
    memcpy(file->path, path, strlen(path) + 1);
    file->descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, DEFFILEMODE);
    if (file->descriptor >= 0) {
      return file;
    }
    REQUIRE(errno == EEXIST && attempt < MOST_NAMES_TRIED, "cannot make a file in %s: %s", folder, strerror(errno));
  }
}

// Returns 0, or the cause of the failure.
static int write_all(int descriptor, const uint8_t *data, size_t bytes) {
  while (bytes > 0) {
    ssize_t written = write(descriptor, data, bytes);
    if (written >= 0) {
      data += written;
      bytes -= written;
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

void event_file_append(EventFile *file, const char *event, size_t bytes) {
  size_t total = HEADER_BYTES + bytes + CHECKSUM_BYTES;
  uint8_t *record = pool_allocate(total, 1);
  memcpy(record, &(uint64_t){htole64(bytes)}, LENGTH_BYTES);
  append_checksum(record, LENGTH_BYTES);
  memcpy(record + HEADER_BYTES, event, bytes);
  append_checksum(record + HEADER_BYTES, bytes);

  // Past the limit on a file's size, a write should fail and not end the process.
  struct sigaction on_size_limit;
  sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = SIG_IGN}, &on_size_limit);
  int cause = write_all(file->descriptor, record, total);
  sigaction(SIGXFSZ, &on_size_limit, NULL);
  if (cause) {
    bool is_whole = ftruncate(file->descriptor, file->size) == 0;
    fail("cannot write %s: %s%s; %s", file->path, strerror(cause), cause == EFBIG ? " (see `ulimit -f`)" : "",
         is_whole ? "the earlier records are kept" : "close the writer to go on in a new file");
  }
  file->size += (off_t)total;
}

// EINVAL is from a file system that has nothing to sync.
void event_file_sync(EventFile *file) {
  REQUIRE(fdatasync(file->descriptor) == 0 || errno == EINVAL, "cannot write %s: %s", file->path, strerror(errno));
}
