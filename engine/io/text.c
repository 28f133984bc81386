#include "io/text.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "core/allocator.h"
#include "core/object.h"
#include "io/input.h"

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

static bool is_ascii(const Buffer *buffer) {
  unsigned char bits = 0;
#pragma omp simd reduction(| : bits)
  for (size_t i = 0; i < buffer->size; i++) {
    bits |= buffer->bytes[i];
  }
  return bits < 0x80;
}

static void close_converter(void *converter) { iconv_close(converter); }

// Returns NULL if the bytes are not in this encoding, and then `valid_bytes` says how many were.
static Buffer *convert(const Buffer *source, const char *encoding, size_t *valid_bytes) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  REQUIRE((intptr_t)converter != -1, "there is no encoding \"%s\"; `iconv --list` shows them all", encoding);
  pool_defer(close_converter, converter);
  Buffer *target = buffer_new(source->size);
  char *from = source->bytes;
  size_t left = source->size;
  while (left > 0) {
    char *to = target->bytes + target->size;
    size_t room = target->capacity - target->size;
    if (iconv(converter, &from, &left, &to, &room) == (size_t)-1 && errno != E2BIG) {
      *valid_bytes = source->size - left;
      return NULL;
    }
    target->size = to - target->bytes;
    reserve(target, target->size + left + left / 2 + 16);
  }
  return target;
}

static Buffer *decode(Buffer *raw, const char *path, const char *encoding) {
  size_t valid_bytes = 0;
  if (!encoding && (starts_with(raw, "\xFF\xFE") || starts_with(raw, "\xFE\xFF"))) {
    encoding = "UTF-16";
  } else if (!encoding && starts_with(raw, "\xEF\xBB\xBF")) {
    encoding = "UTF-8";
  } else if (!encoding) {
    if (is_ascii(raw) || convert(raw, "UTF-8", &valid_bytes)) {
      return raw;
    }
    encoding = "WINDOWS-1252";
  }
  Buffer *decoded = convert(raw, encoding, &valid_bytes);
  REQUIRE(decoded, "%s is not %s text after its first %zu bytes; if it is text, give its encoding", path, encoding,
          valid_bytes);
  return decoded;
}

Text text_read(const char *path, const char *encoding) {
  Buffer *raw = read_all(path);
  REQUIRE(!starts_with(raw, "PK\3\4") && !starts_with(raw, "\xD0\xCF\x11\xE0"),
          "%s is a spreadsheet or zip archive, not text; save it as CSV, or unpack it", path);
  Buffer *text = decode(raw, path, encoding);
  REQUIRE(!memchr(text->bytes, 0, text->size),
          "%s is not text: it holds zero bytes; for UTF-16 with no byte-order mark, give encoding = \"UTF-16LE\"",
          path);
  text->size -= text->size > 0 && text->bytes[text->size - 1] == DOS_END_OF_FILE;
  text->bytes[text->size] = 0;
  return (Text){text->bytes + (starts_with(text, "\xEF\xBB\xBF") ? 3 : 0), text->bytes + text->size};
}
