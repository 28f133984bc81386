#include "io/file/input.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "core/file_mapping.h"

enum { CHUNK_BYTES = 1 << 17, UNKNOWN = -1 };

// A process may have only some 65,000 mappings, and one fault brings in this much anyway.
enum { LEAST_MAPPED_BYTES = 1 << 16 };

struct Input {
  const char *name;
  size_t (*read)(void *source, void *destination, size_t bytes);
  void *source;
  int64_t total;    // Of the unpacked bytes; UNKNOWN for gzip.
  int64_t position; // In the unpacked bytes.
  uint8_t start[INPUT_PEEK_BYTES];
  size_t peeked;
  void (*observe)(void *observer, const void *data, size_t bytes);
  void *observer;

  int descriptor; // It belongs to the stream, once there is one.
  int64_t file_bytes;
  FILE *plain;
  gzFile packed;
  MappedFile *mapped;
};

static void close_file(void *context) {
  Input *input = context;
  if (input->packed) {
    gzclose(input->packed);
  } else if (input->plain) {
    fclose(input->plain);
  } else if (input->descriptor >= 0) {
    close(input->descriptor);
  }
}

static size_t read_plain(void *source, void *destination, size_t bytes) {
  Input *input = source;
  size_t count = fread(destination, 1, bytes, input->plain);
  REQUIRE(!ferror(input->plain), "cannot read %s: %s", input->name, strerror(errno));
  return count;
}

static size_t read_packed(void *source, void *destination, size_t bytes) {
  Input *input = source;
  int count = gzread(input->packed, destination, (unsigned)bytes);
  int system_error = errno, code = Z_OK;
  const char *message = gzerror(input->packed, &code);
  REQUIRE(code != Z_ERRNO, "cannot read %s: %s", input->name, strerror(system_error));
  REQUIRE(code != Z_BUF_ERROR, "%s is cut short: its gzip data stops after %" PRId64 " bytes; fetch it again",
          input->name, input->file_bytes);
  if (code != Z_OK || count < 0) {
    // zlib starts its message with a name for the descriptor.
    const char *cause = strstr(message, ": ");
    fail("%s is corrupt (gzip: %s); fetch it again", input->name, cause ? cause + 2 : message);
  }
  return (size_t)count;
}

Input *input_over(const char *name, int64_t total, size_t (*read)(void *source, void *destination, size_t bytes),
                  void *source) {
  Input *input = pool_allocate(1, sizeof *input);
  *input = (Input){.name = name, .read = read, .source = source, .total = total, .descriptor = -1};
  return input;
}

static Input *open_file(const char *path, bool may_unpack) {
  Input *input = input_over(path, UNKNOWN, read_packed, NULL);
  input->source = input;
  pool_defer(close_file, input);
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  input->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status;
  if (input->descriptor < 0 || fstat(input->descriptor, &status) != 0) {
    fail("cannot open %s: %s", path, strerror(errno));
  }
  REQUIRE(S_ISREG(status.st_mode), "%s is %s, not a file", path,
          S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
  input->file_bytes = status.st_size;
  char magic[2];
  if (may_unpack && pread(input->descriptor, magic, sizeof magic, 0) == sizeof magic &&
      memcmp(magic, "\x1f\x8b", sizeof magic) == 0) {
    input->packed = gzdopen(input->descriptor, "rb");
    REQUIRE(input->packed, "cannot open %s: out of memory", path);
    gzbuffer(input->packed, CHUNK_BYTES);
  } else {
    input->plain = fdopen(input->descriptor, "rb");
    REQUIRE(input->plain, "cannot open %s: out of memory", path);
    input->read = read_plain;
    input->total = input->file_bytes;
  }
  return input;
}

Input *input_open(const char *path) { return open_file(path, true); }
Input *input_open_plain(const char *path) { return open_file(path, false); }

const char *input_name(const Input *input) { return input->name; }
int input_descriptor(const Input *input) { return input->descriptor; }
int64_t input_file_bytes(const Input *input) { return input->file_bytes; }

const uint8_t *input_peek(Input *input, size_t *count) {
  if (!input->peeked) {
    input->peeked = input->read(input->source, input->start, sizeof input->start);
  }
  *count = input->peeked;
  return input->start;
}

void input_observe(Input *input, void (*observe)(void *observer, const void *data, size_t bytes), void *observer) {
  input->observe = observe;
  input->observer = observer;
}

// Reads up to CHUNK_BYTES, and fewer only at the true end.
static size_t read_chunk(Input *input, char *destination, size_t bytes) {
  size_t count = 0;
  if ((size_t)input->position < input->peeked) {
    size_t held = input->peeked - (size_t)input->position;
    count = held < bytes ? held : bytes;
    memcpy(destination, input->start + input->position, count);
  }
  if (count < bytes) {
    count += input->read(input->source, destination + count, bytes - count);
  }
  input->position += (int64_t)count;
  return count;
}

size_t input_read_up_to(Input *input, void *destination, size_t bytes) {
  size_t done = 0;
  for (size_t count = CHUNK_BYTES; count == CHUNK_BYTES && done < bytes; done += count) {
    count = read_chunk(input, (char *)destination + done, bytes - done < CHUNK_BYTES ? bytes - done : CHUNK_BYTES);
    if (input->observe) {
      input->observe(input->observer, (char *)destination + done, count);
    }
  }
  return done;
}

void input_read(Input *input, void *destination, size_t bytes, const char *part) {
  REQUIRE(input_read_up_to(input, destination, bytes) == bytes,
          "%s is cut short: it ends in its %s, after %" PRId64 " bytes", input->name, part, input->position);
}

void input_skip(Input *input, int64_t bytes, const char *part) {
  if (input->plain && !input->observe) {
    input->position += bytes;
    input->peeked = 0;
    REQUIRE(fseeko(input->plain, input->position, SEEK_SET) == 0, "cannot read %s: %s", input->name, strerror(errno));
    return;
  }
  size_t mark = pool_mark();
  void *scratch = pool_allocate(CHUNK_BYTES, 1);
  for (int64_t rest = bytes; rest > 0; rest -= CHUNK_BYTES) {
    input_read(input, scratch, rest < CHUNK_BYTES ? (size_t)rest : CHUNK_BYTES, part);
  }
  pool_drain(mark);
}

void input_allow_mapping(Input *input) {
  input->mapped = input->plain ? mapped_file_new(input->name, input->descriptor) : NULL;
}

Storage *input_map(Input *input, int64_t bytes, int alignment) {
  if (!input->mapped || bytes < LEAST_MAPPED_BYTES || input->position % alignment != 0) {
    return NULL;
  }
  Storage *storage = storage_map(input->mapped, input->position, bytes);
  input_skip(input, bytes, "data");
  return storage;
}

// A gzip file ends with its unpacked size, modulo 2^32. One that was joined from several gives only the last one's.
static bool trailer_has_size(const Input *input, int64_t total) {
  unsigned char size[4];
  if (total / DEFLATE_BEST_RATIO > input->file_bytes ||
      pread(input->descriptor, size, sizeof size, input->file_bytes - (int64_t)sizeof size) != sizeof size) {
    return false;
  }
  return (size[0] | size[1] << 8 | size[2] << 16 | (int64_t)size[3] << 24) == total;
}

// For gzip it unpacks the rest without keeping it, and stops soon after `limit` bytes.
static int64_t count_rest(Input *input, int64_t limit) {
  if (input->total != UNKNOWN) {
    return input->total - input->position;
  }
  int64_t start = input->position;
  void *scratch = pool_allocate(CHUNK_BYTES, 1);
  size_t count = CHUNK_BYTES;
  while (count == CHUNK_BYTES && input->position - start <= limit) {
    count = read_chunk(input, scratch, CHUNK_BYTES);
  }
  int64_t rest = input->position - start;
  REQUIRE(gzseek(input->packed, start, SEEK_SET) == start, "cannot read %s a second time", input->name);
  input->position = start;
  input->peeked = 0;
  return rest;
}

static int64_t checked_rest(Input *input, int64_t bytes, const char *content) {
  int64_t rest = count_rest(input, bytes);
  REQUIRE(rest >= bytes, "%s is cut short: its header promises %s, which is %" PRId64 " bytes, but %" PRId64 " follow",
          input->name, content, bytes, rest);
  return rest;
}

void input_require_at_least(Input *input, int64_t bytes, const char *content) { checked_rest(input, bytes, content); }

void input_require_rest(Input *input, int64_t bytes, const char *content) {
  if (input->packed && bytes <= UINT32_MAX && trailer_has_size(input, input->position + bytes)) {
    return;
  }
  REQUIRE(checked_rest(input, bytes, content) == bytes,
          "%s is too long: its header promises %s, which is %" PRId64 " bytes, but more follow", input->name, content,
          bytes);
}

void input_require_end(Input *input) {
  char extra = 0;
  REQUIRE(read_chunk(input, &extra, 1) == 0, "%s is too long: more follows the data that its header promises",
          input->name);
}
