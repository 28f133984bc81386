#include "io/tensors/safetensors_read.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "io/tensors/safetensors_format.h"

typedef struct Record {
  const char *name;
  StoredArray stored;
  int64_t begin, end;
} Record;

// Jansson needs some 200 bytes for each "{}". A tensor's entry has three lists and objects in at least 50 bytes, so
// a much denser header is no list of tensors, and could take a hundred times its size to parse.
static void refuse_dense_nesting(const char *text, size_t bytes, const char *path) {
  enum { LEAST_BYTES_EACH = 12, SPARE = 1000 };
  size_t count = 0;
  bool is_quoted = false;
  for (size_t i = 0; i < bytes; i++) {
    if (text[i] == '\\') {
      i++;
    } else {
      is_quoted ^= text[i] == '"';
      count += !is_quoted && (text[i] == '{' || text[i] == '[');
    }
  }
  REQUIRE(count <= bytes / LEAST_BYTES_EACH + SPARE,
          "%s is corrupt: its header has %zu lists and objects in %zu bytes, more than tensors can need", path, count,
          bytes);
}

static json_t *read_header(Input *input) {
  const char *path = input_name(input);
  uint64_t bytes = 0;
  input_read(input, &bytes, sizeof bytes, "header");
  REQUIRE(bytes <= SAFETENSORS_MOST_HEADER_BYTES,
          "%s is corrupt: it claims a safetensors header of %" PRIu64 " bytes, but the limit is %d", path, bytes,
          SAFETENSORS_MOST_HEADER_BYTES);
  input_require_at_least(input, (int64_t)bytes, "a list of tensors");
  size_t mark = pool_mark();
  char *text = pool_allocate(bytes, 1);
  input_read(input, text, bytes, "header");
  refuse_dense_nesting(text, bytes, path);
  json_error_t error;
  json_t *header = json_loadb(text, bytes, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
  pool_drain(mark);
  REQUIRE(header, "%s is corrupt: its header is not valid JSON at byte %d: %s", path, error.position, error.text);
  pool_adopt_json(header);
  REQUIRE(json_is_object(header), "%s is corrupt: its header is not a JSON object", path);
  return header;
}

static void add_metadata(json_t *metadata, const char *path, Contents *contents) {
  REQUIRE(!metadata || json_is_null(metadata) || json_is_object(metadata),
          "%s is corrupt: its " METADATA_KEY " is not a JSON object", path);
  const char *name = NULL;
  json_t *text = NULL;
  json_object_foreach(metadata, name, text) {
    REQUIRE(json_is_string(text), "%s is corrupt: its metadata \"%.200s\" is not a string", path, name);
    contents_add_text(contents, name, json_string_value(text), json_string_length(text));
  }
}

static const char *place_of(const char *name, const char *path) { return pool_format("\"%.200s\" in %s", name, path); }

static int64_t size_at(json_t *list, size_t index, const char *field, const char *where) {
  json_t *size = json_array_get(list, index);
  REQUIRE(json_is_integer(size) && json_integer_value(size) >= 0,
          "%s is corrupt: its %s must hold whole numbers from 0 up", where, field);
  return json_integer_value(size);
}

static Record parse_record(const char *name, json_t *fields, const char *where) {
  json_t *dtype = json_object_get(fields, "dtype");
  json_t *shape = json_object_get(fields, "shape"), *offsets = json_object_get(fields, "data_offsets");
  REQUIRE(json_is_string(dtype) && json_is_array(shape) && json_array_size(offsets) == 2,
          "%s is corrupt: it needs a dtype, a shape and two data_offsets", where);
  const char *code = json_string_value(dtype);
  Record record = {.name = name, .stored.type = element_type_find(FORMAT_SAFETENSORS, code)};
  REQUIRE(
      record.stored.type && strlen(code) == json_string_length(dtype),
      "%s has the dtype \"%.40s\", which tensors lack; convert it to a real type such as float32, and save it again",
      where, code);
  stored_require_ndim((int64_t)json_array_size(shape), where);
  record.stored.ndim = (int)json_array_size(shape);
  for (int dim = 0; dim < record.stored.ndim; dim++) {
    record.stored.shape[dim] = size_at(shape, dim, "shape", where);
  }
  record.begin = size_at(offsets, 0, "data_offsets", where);
  record.end = size_at(offsets, 1, "data_offsets", where);
  int64_t bytes = stored_bytes(&record.stored, where);
  REQUIRE(record.end - record.begin == bytes,
          "%s is corrupt: %s is %" PRId64 " bytes, but its data_offsets are %" PRId64 " and %" PRId64, where,
          stored_text(&record.stored), bytes, record.begin, record.end);
  return record;
}

static int compare_offsets(const void *left, const void *right) {
  const Record *first = left, *second = right;
  if (first->begin != second->begin) {
    return first->begin < second->begin ? -1 : 1;
  }
  return (first->end > second->end) - (first->end < second->end);
}

// Returns the records in the order of their data, which they are known to cover.
static Record *parse_records(json_t *header, Input *input, size_t *count) {
  const char *path = input_name(input), *name = NULL;
  Record *records = pool_allocate(json_object_size(header), sizeof *records);
  size_t mark = pool_mark();
  json_t *fields = NULL;
  json_object_foreach(header, name, fields) {
    if (strcmp(name, METADATA_KEY) != 0) {
      records[(*count)++] = parse_record(name, fields, place_of(name, path));
      pool_drain(mark);
    }
  }
  qsort(records, *count, sizeof *records, compare_offsets);
  int64_t covered = 0;
  for (size_t i = 0; i < *count; i++) {
    REQUIRE(records[i].begin <= covered, "%s is corrupt: its data has a hole of %" PRId64 " bytes before \"%.200s\"",
            path, records[i].begin - covered, records[i].name);
    REQUIRE(i == 0 || records[i].begin == covered, "%s is corrupt: the data of \"%.200s\" and \"%.200s\" overlap", path,
            records[i - 1].name, records[i].name);
    covered = records[i].end;
  }
  input_require_rest(input, covered, pool_format("the data of %zu tensor%s", *count, *count == 1 ? "" : "s"));
  return records;
}

void read_safetensors(Input *input, Contents *contents) {
  const char *path = input_name(input);
  json_t *header = read_header(input), *metadata = json_object_get(header, METADATA_KEY);
  add_metadata(metadata, path, contents);
  size_t count = 0;
  const Record *records = parse_records(header, input, &count);

  const char *promised = json_string_value(json_object_get(metadata, CHECKSUM_KEY));
  Checksum *checksum = promised ? checksum_new(metadata) : NULL;
  if (checksum) {
    input_observe(input, checksum_add_bytes, checksum);
  }
  size_t mark = pool_mark();
  for (const Record *record = records; record < records + count; record++) {
    if (checksum) {
      checksum_start_tensor(checksum, record->name, &record->stored);
    }
    if (contents_wants(contents, record->name)) {
      contents_add_tensor(contents, record->name, stored_read(&record->stored, input, place_of(record->name, path)));
    } else {
      input_skip(input, record->end - record->begin, "data");
    }
    pool_drain(mark);
  }
  input_require_end(input);
  REQUIRE(
      !checksum || strcmp(promised, checksum_text(checksum)) == 0,
      "%s is corrupt: its checksum is %.40s, but its content gives %s; use another copy (a program that edits such a "
      "file must drop the metadata \"" CHECKSUM_KEY "\")",
      path, promised, checksum_text(checksum));
}
