#include "io/input.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "core/object.h"

enum {
  CHUNK_BYTES = 1 << 17,
  DEFLATE_BEST_RATIO = 1032,
};

struct Input {
  const char *path;
  gzFile stream;
  int descriptor; // The stream's own.
  int64_t file_bytes;
  int64_t position; // In the unpacked bytes.
};

static void close_input(void *context) {
  Input *input = context;
  if (input->stream) {
    gzclose(input->stream);
  } else if (input->descriptor >= 0) {
    close(input->descriptor);
  }
}

Input *input_open(const char *path) {
  Input *input = pool_allocate(1, sizeof *input);
  input->path = path;
  input->descriptor = -1;
  pool_defer(close_input, input);
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  input->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status;
  if (input->descriptor < 0 || fstat(input->descriptor, &status) != 0) {
    fail("cannot open %s: %s", path, strerror(errno));
  }
  REQUIRE(S_ISREG(status.st_mode), "%s is %s, not a file", path,
          S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
  input->file_bytes = status.st_size;
  input->stream = gzdopen(input->descriptor, "rb");
  REQUIRE(input->stream, "cannot open %s: out of memory", path);
  gzbuffer(input->stream, CHUNK_BYTES);
  return input;
}

// Reads up to CHUNK_BYTES, and fewer only at the true end.
static size_t read_chunk(Input *input, void *destination, size_t bytes) {
  int count = gzread(input->stream, destination, (unsigned)bytes);
  int system_error = errno, code = Z_OK;
  const char *message = gzerror(input->stream, &code);
  REQUIRE(code != Z_ERRNO, "cannot read %s: %s", input->path, strerror(system_error));
  REQUIRE(code != Z_BUF_ERROR, "%s is cut short: its gzip data stops after %" PRId64 " bytes; fetch it again",
          input->path, input->file_bytes);
  if (code != Z_OK || count < 0) {
    // zlib starts its message with a name for the descriptor.
    const char *cause = strstr(message, ": ");
    fail("%s is corrupt (gzip: %s); fetch it again", input->path, cause ? cause + 2 : message);
  }
  input->position += count;
  return (size_t)count;
}

void input_read(Input *input, void *destination, size_t bytes, const char *part) {
  for (size_t done = 0; done < bytes; done += CHUNK_BYTES) {
    size_t wanted = bytes - done < CHUNK_BYTES ? bytes - done : CHUNK_BYTES;
    size_t count = read_chunk(input, (char *)destination + done, wanted);
    REQUIRE(count == wanted, "%s is cut short: it ends in its %s, after %" PRId64 " bytes", input->path, part,
            input->position);
  }
}

// A gzip file ends with its unpacked size, modulo 2^32. One that was joined from several gives only the last one's.
static bool trailer_promises(const Input *input, int64_t total) {
  unsigned char size[4];
  if (total / DEFLATE_BEST_RATIO > input->file_bytes ||
      pread(input->descriptor, size, sizeof size, input->file_bytes - (int64_t)sizeof size) != sizeof size) {
    return false;
  }
  return (size[0] | size[1] << 8 | size[2] << 16 | (int64_t)size[3] << 24) == total;
}

// Unpacks the rest without keeping it, and stops soon after `limit` bytes.
static int64_t count_rest(Input *input, int64_t limit) {
  int64_t start = input->position;
  void *scratch = pool_allocate(CHUNK_BYTES, 1);
  size_t count = CHUNK_BYTES;
  while (count == CHUNK_BYTES && input->position - start <= limit) {
    count = read_chunk(input, scratch, CHUNK_BYTES);
  }
  int64_t rest = input->position - start;
  REQUIRE(gzseek(input->stream, start, SEEK_SET) == start, "cannot read %s a second time", input->path);
  input->position = start;
  return rest;
}

void input_require_rest(Input *input, int64_t bytes, const char *content) {
  bool is_plain = gzdirect(input->stream);
  if (!is_plain && bytes <= UINT32_MAX && trailer_promises(input, input->position + bytes)) {
    return;
  }
  int64_t rest = is_plain ? input->file_bytes - input->position : count_rest(input, bytes);
  REQUIRE(rest >= bytes, "%s is cut short: its header promises %s, which is %" PRId64 " bytes, but %" PRId64 " follow",
          input->path, content, bytes, rest);
  REQUIRE(rest == bytes, "%s is too long: its header promises %s, which is %" PRId64 " bytes, but more follow",
          input->path, content, bytes);
}

void input_require_end(Input *input) {
  char extra = 0;
  REQUIRE(read_chunk(input, &extra, 1) == 0, "%s is too long: more follows the data that its header promises",
          input->path);
}
