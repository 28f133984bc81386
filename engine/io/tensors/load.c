#include "io/tensors/load.h"

#include <string.h>
#include <strings.h>

#include "io/tensors/idx.h"
#include "io/tensors/npy.h"
#include "io/tensors/npz.h"
#include "io/tensors/pickle.h"
#include "io/tensors/safetensors_read.h"

typedef struct FileStart {
  const uint8_t *at; // INPUT_PEEK_BYTES, padded with zeros.
  size_t count;
} FileStart;

typedef struct OtherFormat {
  const char *magic;
  const char *description;
} OtherFormat;

#define WEB_PAGE "a web page, so its download probably failed; fetch the file itself, not the page that shows it"

static const OtherFormat OTHER_FORMATS[] = {
    {"version https://git-lfs", "a Git LFS pointer, not the file that it stands for; run `git lfs pull`"},
    {"<!doctype", WEB_PAGE},
    {"<html", WEB_PAGE},
    {"<head", WEB_PAGE},
    {"<?xml", WEB_PAGE},
    {"{", "JSON text; if it is the index of a model in several files, load each file that it names"},
    {"\x89HDF", "an HDF5 file; read it with h5py, and save its arrays with numpy.savez"},
    {"GGUF", "a GGUF file; fetch the model as safetensors"},
    {"\x89PNG", "a PNG image; read images with ddp.data.ImageFolder"},
    {"\xFF\xD8\xFF", "a JPEG image; read images with ddp.data.ImageFolder"},
    {"BZh", "packed with bzip2; unpack it first"},
    {"\xFD"
     "7zXZ",
     "packed with xz; unpack it first"},
    {"\x28\xB5\x2F\xFD", "packed with zstd; unpack it first"},
};

static FileStart start_of(Input *input) {
  FileStart start = {0};
  start.at = input_peek(input, &start.count);
  return start;
}

static bool has(FileStart start, size_t offset, const char *bytes, size_t count) {
  return start.count >= offset + count && memcmp(start.at + offset, bytes, count) == 0;
}

// Safetensors has no magic word, and the low bytes of its header's length can spell any other format's.
static bool starts_as_safetensors(FileStart start) {
  return has(start, 4, "\0\0\0\0", 4) && start.at[8] && strchr("{ \t\r\n", start.at[8]);
}

static bool starts_as_zip(FileStart start) { return has(start, 0, "PK\3\4", 4) || has(start, 0, "PK\5\6", 4); }

static bool starts_as_idx(FileStart start) { return has(start, 0, "\0\0", 2) && start.at[2] != 0; }

static bool starts_as_pickle(FileStart start) { return start.at[0] == 0x80 && start.at[1] >= 2 && start.at[1] <= 5; }

static size_t printable_bytes(FileStart start) {
  size_t count = 0;
  while (count < start.count && start.at[count] >= ' ' && start.at[count] <= '~') {
    count++;
  }
  return count;
}

static bool starts_as_text(FileStart start) { return printable_bytes(start) >= 8; }

_Noreturn static void refuse_other_format(const char *path, FileStart start) {
  REQUIRE(start.count > 0, "%s is empty: its download or writing was cut short", path);
  REQUIRE(start.count > 8, "%s is cut short, or is not a safetensors, npy, npz or IDX file: it has only %zu bytes",
          path, start.count);
  if (starts_as_pickle(start)) {
    refuse_pickle(path);
  }
  char text[INPUT_PEEK_BYTES + 1] = {0};
  memcpy(text, start.at, start.count);
  const char *first_word = text + (has(start, 0, "\xEF\xBB\xBF", 3) ? 3 : 0);
  first_word += strspn(first_word, " \t\r\n");
  for (size_t i = 0; i < sizeof OTHER_FORMATS / sizeof *OTHER_FORMATS; i++) {
    REQUIRE(strncasecmp(first_word, OTHER_FORMATS[i].magic, strlen(OTHER_FORMATS[i].magic)) != 0, "%s is %s", path,
            OTHER_FORMATS[i].description);
  }
  size_t printable = printable_bytes(start);
  REQUIRE(!starts_as_text(start), "%s is not a safetensors, npy, npz or IDX file: it starts with the text \"%.*s\"",
          path, printable < 60 ? (int)printable : 60, text);
  fail("%s is not a safetensors, npy, npz or IDX file: it starts with the bytes %02x %02x %02x %02x", path, start.at[0],
       start.at[1], start.at[2], start.at[3]);
}

Contents *read_tensor_file(const char *path, Device device) {
  return read_tensor_file_with(path, device, &(ddp_load_options){0});
}

Contents *read_tensor_file_with(const char *path, Device device, const ddp_load_options *options) {
  Contents *contents = contents_new(device);
  if (options->names) {
    contents_choose(contents, options->names, options->name_count);
  }
  Input *input = input_open_plain(path);
  if (options->mmap) {
    input_allow_mapping(input);
  }
  FileStart start = start_of(input);
  if (!starts_as_safetensors(start) && starts_as_zip(start)) {
    contents->has_names = true;
    read_npz(input, contents);
    return contents;
  }
  if (!starts_as_safetensors(start) && has(start, 0, "\x1F\x8B", 2)) {
    input = input_open(path);
    start = start_of(input);
  }
  bool is_safetensors = starts_as_safetensors(start);
  if (!is_safetensors && (starts_as_npy(input) || starts_as_idx(start))) {
    REQUIRE(!options->names, "%s holds one tensor, which has no name; leave out names", path);
    contents_add_tensor(contents, "", starts_as_npy(input) ? read_npy(input) : read_idx(input));
  } else if (is_safetensors || (has(start, 8, "{\"", 2) && !starts_as_text(start))) {
    // The second has a damaged length, which the reader will name.
    contents->has_names = true;
    read_safetensors(input, contents);
  } else {
    refuse_other_format(path, start);
  }
  return contents;
}
