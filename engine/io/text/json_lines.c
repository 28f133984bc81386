#include "io/text/json_lines.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 1 << 18, LEAST_SPACING = 1 << 12, MOST_SPACING = 1 << 16, USUAL_ENTRIES = 1 << 19 };

// The start of a line, with how many lines and records come before it.
typedef struct Place {
  int64_t offset, lines, records;
} Place;

struct ddp_json_lines {
  Object object;
  DataFile *file;
  Place *entries; // The last is the file's end.
  int64_t count, capacity;
  char *buffer;
  int64_t room;
  const Place *loaded; // The entry whose lines the buffer holds,
  Place next;          // and the line among them after the one last read.
};

static void destroy_lines(void *self) {
  JsonLines *lines = self;
  release(lines->file);
  free(lines->entries);
  free(lines->buffer);
  free(lines);
}

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static void load(JsonLines *lines, int64_t offset, int64_t bytes) {
  lines->loaded = NULL;
  int64_t room = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
  if (room != lines->room) {
    lines->buffer = checked_realloc(lines->buffer, room, 1);
    lines->room = room;
  }
  data_file_read(lines->file, offset, bytes, lines->buffer);
}

static bool starts_with(const char *text, const char *end, const char *prefix) {
  return (size_t)(end - text) >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

// Files that were joined may have a byte-order mark on any line.
static const char *skip_blanks(const char *text, const char *end) {
  text += starts_with(text, end, "\xEF\xBB\xBF") ? 3 : 0;
  while (text < end && (*text == ' ' || *text == '\t' || *text == '\r')) {
    text++;
  }
  return text;
}

static void require_utf8_text(JsonLines *lines) {
  static const struct {
    const char *start, *kind;
  } others[] = {
      {"\x1F\x8B", "compressed with gzip; unpack it with gunzip"},
      {"\x28\xB5\x2F\xFD", "compressed with zstd; unpack it with unzstd"},
      {"\xFD\x37zXZ", "compressed with xz; unpack it with unxz"},
      {"BZh", "compressed with bzip2; unpack it with bunzip2"},
      {"PK\3\4", "a zip archive or a spreadsheet; unpack or convert it"},
      {"PAR1", "a Parquet file; convert it to JSON Lines"},
      {"version https://git-lfs", "a Git LFS pointer; fetch the data with `git lfs pull`"},
      {"\xFF\xFE", "UTF-16 or UTF-32 text; save it as UTF-8"},
      {"\xFE\xFF", "UTF-16 text; save it as UTF-8"},
  };
  int64_t bytes = least(lines->file->bytes, 32);
  load(lines, 0, bytes);
  for (size_t i = 0; i < sizeof others / sizeof *others; i++) {
    REQUIRE(!starts_with(lines->buffer, lines->buffer + bytes, others[i].start), "%s is %s", lines->file->path,
            others[i].kind);
  }
  REQUIRE(!memchr(lines->buffer, 0, least(bytes, 2)),
          "%s starts with a zero byte, so it is UTF-16, UTF-32 or no text; save it as UTF-8", lines->file->path);
}

static void add_entry(JsonLines *lines, Place place) {
  if (lines->count == lines->capacity) {
    int64_t capacity = lines->capacity + lines->capacity / 2 + 16;
    lines->entries = checked_realloc(lines->entries, capacity, sizeof *lines->entries);
    lines->capacity = capacity;
  }
  lines->entries[lines->count++] = place;
}

// Moves `place` over the whole lines among the buffer's first bytes.
static void index_buffer(JsonLines *lines, int64_t bytes, Place *place) {
  int64_t spacing = least(LEAST_SPACING + lines->file->bytes / USUAL_ENTRIES, MOST_SPACING);
  bool is_last = place->offset + bytes == lines->file->bytes;
  for (const char *text = lines->buffer, *end = text + bytes; text < end;) {
    const char *newline = memchr(text, '\n', end - text), *stop = newline ? newline : end;
    REQUIRE(stop - text <= DDP_JSON_LINE_BYTES, "%s, line %" PRId64 " is longer than the limit of %d MB%s",
            lines->file->path, place->lines + 1, DDP_JSON_LINE_BYTES >> 20,
            starts_with(skip_blanks(text, stop), stop, "[") ? "; if it is a JSON array, give each item a line" : "");
    if (!newline && !is_last) {
      return;
    }
    if (lines->count == 0 || place->offset - lines->entries[lines->count - 1].offset >= spacing) {
      add_entry(lines, *place);
    }
    const char *next = newline ? newline + 1 : end;
    place->records += skip_blanks(text, stop) < stop;
    place->lines++;
    place->offset += next - text;
    text = next;
  }
}

JsonLines *json_lines_index(DataFile *file) {
  JsonLines *lines = object_new(sizeof *lines, destroy_lines);
  lines->file = retain(file);
  require_utf8_text(lines);
  Place place = {0};
  for (int64_t wanted = CHUNK_BYTES; place.offset < file->bytes;) {
    int64_t offset = place.offset, bytes = least(wanted, file->bytes - offset);
    load(lines, offset, bytes);
    index_buffer(lines, bytes, &place);
    wanted = place.offset > offset ? CHUNK_BYTES : least(2 * wanted, DDP_JSON_LINE_BYTES + 1);
  }
  add_entry(lines, place);
  return lines;
}

int64_t json_lines_count(const JsonLines *lines) { return lines->entries[lines->count - 1].records; }

// The last entry that is not past the record.
static const Place *entry_before(const JsonLines *lines, int64_t index) {
  int64_t low = 0, high = lines->count - 1;
  while (high - low > 1) {
    int64_t middle = (low + high) / 2;
    *(lines->entries[middle].records <= index ? &low : &high) = middle;
  }
  return &lines->entries[low];
}

ddp_line json_lines_read(JsonLines *lines, int64_t index) {
  REQUIRE(index >= 0 && index < json_lines_count(lines), "%s has no record %" PRId64, lines->file->path, index + 1);
  const Place *entry = entry_before(lines, index);
  Place *place = &lines->next;
  if (lines->loaded != entry || place->records > index) {
    load(lines, entry->offset, entry[1].offset - entry->offset);
    lines->loaded = entry;
    *place = *entry;
  }
  const char *end = lines->buffer + (entry[1].offset - entry->offset);
  while (place->offset < entry[1].offset) {
    const char *text = lines->buffer + (place->offset - entry->offset);
    const char *newline = memchr(text, '\n', end - text), *stop = newline ? newline : end;
    place->offset += stop - text + 1;
    place->lines++;
    if (skip_blanks(text, stop) < stop && place->records++ == index) {
      return (ddp_line){text, stop - text, place->lines};
    }
  }
  fail("%s has been written to since it was opened", lines->file->path);
}
