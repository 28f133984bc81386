#include "io/text/text_file.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/allocator.h"
#include "core/object.h"
#include "io/file/input.h"

enum { FIRST_CAPACITY = 1 << 16, DOS_END_OF_FILE = 0x1A };

typedef struct Buffer {
  char *bytes;
  size_t size;
  size_t capacity; // One more byte is there, for the final zero.
} Buffer;

static void free_bytes(void *buffer) { free(((Buffer *)buffer)->bytes); }

static void reserve(Buffer *buffer, size_t capacity) {
  allocator_require_room(DEVICE_CPU, (int64_t)capacity);
  buffer->bytes = checked_realloc(buffer->bytes, capacity + 1, 1);
  buffer->capacity = capacity;
}

static Buffer *buffer_new(size_t capacity) {
  Buffer *buffer = pool_allocate(1, sizeof *buffer);
  pool_defer(free_bytes, buffer);
  reserve(buffer, capacity);
  return buffer;
}

static Buffer *read_all(const char *path) {
  Input *input = input_open(path);
  Buffer *buffer = buffer_new(FIRST_CAPACITY);
  for (;;) {
    buffer->size += input_read_up_to(input, buffer->bytes + buffer->size, buffer->capacity - buffer->size);
    if (buffer->size < buffer->capacity) {
      return buffer;
    }
    reserve(buffer, buffer->capacity + buffer->capacity / 2);
  }
}

static bool starts_with(const Buffer *buffer, const char *prefix) {
  return buffer->size >= strlen(prefix) && memcmp(buffer->bytes, prefix, strlen(prefix)) == 0;
}

static void close_converter(void *converter) { iconv_close(converter); }

static const char *encoding_by_mark(const Buffer *raw) {
  if (raw->size >= 4 && (memcmp(raw->bytes, "\xFF\xFE\0\0", 4) == 0 || memcmp(raw->bytes, "\0\0\xFE\xFF", 4) == 0)) {
    return "UTF-32";
  }
  return starts_with(raw, "\xFF\xFE") || starts_with(raw, "\xFE\xFF") ? "UTF-16" : "UTF-8";
}

// The number of the line on which the text ends.
static int64_t last_line(const Buffer *text) {
  int64_t line = 1;
  for (size_t i = 0; i < text->size; i++) {
    line += text->bytes[i] == '\r' || (text->bytes[i] == '\n' && (i == 0 || text->bytes[i - 1] != '\r'));
  }
  return line;
}

static Buffer *decode(const Buffer *raw, const char *path, const char *encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  REQUIRE((intptr_t)converter != -1, "there is no encoding \"%s\"; `iconv --list` shows them all", encoding);
  pool_defer(close_converter, converter);
  Buffer *text = buffer_new(raw->size);
  char *from = raw->bytes;
  size_t left = raw->size;
  for (;;) {
    char *to = text->bytes + text->size;
    size_t room = text->capacity - text->size;
    bool is_done = iconv(converter, &from, &left, &to, &room) != (size_t)-1;
    text->size = to - text->bytes;
    if (is_done) {
      return text;
    }
    REQUIRE(errno == E2BIG,
            "%s, line %" PRId64 " is not %s text: it holds the byte 0x%02X; correct the file, or give its encoding, "
            "such as encoding = \"windows-1252\"",
            path, last_line(text), encoding, (unsigned char)*from);
    reserve(text, text->capacity + 2 * left + 16);
  }
}

Text text_read(const char *path, const char *encoding) {
  Buffer *raw = read_all(path);
  REQUIRE(!starts_with(raw, "PK\3\4") && !starts_with(raw, "\xD0\xCF\x11\xE0"),
          "%s is a spreadsheet or zip archive, not text; save it as CSV, or unpack it", path);
  Buffer *text = decode(raw, path, encoding ? encoding : encoding_by_mark(raw));
  reserve(raw, 0);
  REQUIRE(!memchr(text->bytes, 0, text->size),
          "%s is not text: it holds zero bytes; for UTF-16 with no byte-order mark, give encoding = \"UTF-16LE\"",
          path);
  text->size -= text->size > 0 && text->bytes[text->size - 1] == DOS_END_OF_FILE;
  text->bytes[text->size] = 0;
  return (Text){text->bytes + (starts_with(text, "\xEF\xBB\xBF") ? 3 : 0), text->bytes + text->size};
}
