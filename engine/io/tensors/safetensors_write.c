#include "io/tensors/safetensors_write.h"

#include <stdlib.h>
#include <string.h>

#include "io/tensors/pieces.h"
#include "io/tensors/safetensors_format.h"

enum { HEADER_ALIGNMENT = 8 };

typedef struct Writer {
  Output *output;
  Checksum *checksum; // May be NULL.
} Writer;

static int64_t bytes_of(const Tensor *tensor) { return whole_description(tensor).numel * dtype_size(tensor->dtype); }

// Texts come last.
static int compare_entries(const void *left, const void *right) {
  const ddp_file_entry *first = left, *second = right;
  int64_t first_width = first->tensor ? dtype_size(first->tensor->dtype) : 0;
  int64_t second_width = second->tensor ? dtype_size(second->tensor->dtype) : 0;
  return first_width != second_width ? (int)(second_width - first_width) : strcmp(first->name, second->name);
}

static json_t *describe_tensor(const Tensor *tensor, json_int_t offset) {
  json_t *shape = json_array();
  for (int dim = 0; dim < tensor->ndim; dim++) {
    if (json_array_append_new(shape, json_integer(whole_size(tensor, dim))) != 0) {
      json_decref(shape);
      return NULL;
    }
  }
  return json_pack("{s:s, s:o, s:[I, I]}", "dtype", element_type_of(tensor->dtype)->codes[FORMAT_SAFETENSORS], "shape",
                   shape, "data_offsets", offset, offset + bytes_of(tensor));
}

static void set_text(json_t *metadata, const char *name, const char *text, size_t bytes) {
  REQUIRE(json_object_set_new(metadata, name, json_stringn(text, bytes)) == 0,
          "the metadata \"%.200s\" must be UTF-8 in name and text; save other bytes as a uint8 tensor", name);
}

static void set_checksum(json_t *metadata, const Checksum *checksum) {
  const char *text = checksum_text(checksum);
  set_text(metadata, CHECKSUM_KEY, text, strlen(text));
}

static json_t *make_header(const ddp_file_entry *entries, int64_t count, json_t *metadata) {
  json_t *header = pool_adopt_json(json_pack("{s:O}", METADATA_KEY, metadata));
  REQUIRE(header, "out of memory for the header");
  int64_t offset = 0;
  for (const ddp_file_entry *entry = entries; entry < entries + count; entry++) {
    if (!entry->tensor) {
      set_text(metadata, entry->name, entry->text, entry->text_bytes);
      continue;
    }
    REQUIRE(strcmp(entry->name, METADATA_KEY) != 0, "safetensors reserves the name \"" METADATA_KEY "\"; use another");
    REQUIRE(!entry->tensor->sparse, "\"%.200s\" is sparse; call :to_dense() first", entry->name);
    REQUIRE(bytes_of(entry->tensor) < INT64_MAX - offset, "the tensors are too large for one file");
    REQUIRE(json_object_set_new(header, entry->name, describe_tensor(entry->tensor, offset)) == 0,
            "the name \"%.200s\" must be UTF-8", entry->name);
    offset += bytes_of(entry->tensor);
  }
  return header;
}

static void write_header(Output *output, const json_t *header) {
  size_t mark = pool_mark();
  char *text = json_dumps(header, JSON_COMPACT);
  REQUIRE(text, "out of memory for the header");
  pool_defer(free, text);
  size_t length = strlen(text);
  uint64_t padded = (length + HEADER_ALIGNMENT - 1) / HEADER_ALIGNMENT * HEADER_ALIGNMENT;
  REQUIRE(padded <= SAFETENSORS_MOST_HEADER_BYTES,
          "the names and metadata take %zu bytes, but safetensors allows %d; save them in several files", length,
          SAFETENSORS_MOST_HEADER_BYTES);
  output_write(output, &padded, sizeof padded);
  output_write(output, text, length);
  output_write(output, "        ", padded - length);
  pool_drain(mark);
}

static void write_bytes(void *context, const void *data, size_t bytes) {
  const Writer *writer = context;
  if (writer->checksum) {
    checksum_add_bytes(writer->checksum, data, bytes);
  }
  output_write(writer->output, data, bytes);
}

static void write_tensor(Writer *writer, const char *name, Tensor *tensor) {
  if (writer->checksum) {
    StoredArray stored = {element_type_of(tensor->dtype), .ndim = tensor->ndim};
    memcpy(stored.shape, whole_description(tensor).shape, sizeof stored.shape);
    checksum_start_tensor(writer->checksum, name, &stored);
  }
  pieces_read(tensor, write_bytes, writer);
}

static void send_shares(const ddp_file_entry *entries, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    if (is_split(entries[i].tensor)) {
      pieces_read(entries[i].tensor, NULL, NULL);
    }
  }
}

void write_safetensors(Output *output, const ddp_file_entry *entries, int64_t count, bool with_checksum) {
  ddp_file_entry *sorted = pool_allocate(count, sizeof *sorted);
  for (int64_t i = 0; i < count; i++) {
    sorted[i] = entries[i];
  }
  qsort(sorted, count, sizeof *sorted, compare_entries);
  if (!output) {
    send_shares(sorted, count);
    return;
  }
  json_t *metadata = pool_adopt_json(json_object()), *header = make_header(sorted, count, metadata);

  // Metadata that was loaded from another file brings that file's checksum, which is renewed.
  Writer writer = {output, with_checksum || json_object_get(metadata, CHECKSUM_KEY) ? checksum_new(metadata) : NULL};
  if (writer.checksum) {
    set_checksum(metadata, writer.checksum); // It holds the place until the data has been seen.
  } else if (json_object_size(metadata) == 0) {
    json_object_del(header, METADATA_KEY);
  }
  write_header(writer.output, header);
  for (int64_t i = 0; i < count && sorted[i].tensor; i++) {
    write_tensor(&writer, sorted[i].name, sorted[i].tensor);
  }
  if (writer.checksum) {
    set_checksum(metadata, writer.checksum);
    output_rewind(writer.output);
    write_header(writer.output, header);
  }
  output_commit(writer.output);
}
