#include "io/tensors/npz.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>
#include <zip.h>

#include "io/tensors/npy.h"
#include "io/tensors/pickle.h"

typedef struct Member {
  const char *name; // For messages.
  zip_file_t *stream;
} Member;

static void discard_archive(void *archive) { zip_discard(archive); }
static void close_stream(void *stream) { zip_fclose(stream); }

static zip_t *open_archive(Input *file) {
  const char *path = input_name(file);
  int descriptor = fcntl(input_descriptor(file), F_DUPFD_CLOEXEC, 0), code = 0;
  REQUIRE(descriptor >= 0, "cannot open %s: %s", path, strerror(errno));
  zip_t *archive = zip_fdopen(descriptor, 0, &code);
  if (!archive) {
    close(descriptor);
    REQUIRE(code != ZIP_ER_NOZIP, "%s is cut short or corrupt: it lacks the directory that ends a zip archive", path);
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const char *cause = pool_format("%s", zip_error_strerror(&error));
    zip_error_fini(&error);
    fail("%s is corrupt (zip: %s)", path, cause);
  }
  pool_defer(discard_archive, archive);
  return archive;
}

static bool ends_with(const char *text, const char *ending) {
  return strlen(text) >= strlen(ending) && strcmp(text + strlen(text) - strlen(ending), ending) == 0;
}

// macOS adds a "._NAME" of attributes for each file that it packs.
static bool is_folder_or_attributes(const char *name) {
  return ends_with(name, "/") || strncmp(name, "__MACOSX/", strlen("__MACOSX/")) == 0;
}

static zip_stat_t describe_member(zip_t *archive, int64_t index, const char *path) {
  zip_stat_t member;
  REQUIRE(zip_stat_index(archive, index, 0, &member) == 0 && member.name, "%s is corrupt (zip: %s)", path,
          zip_strerror(archive));
  return member;
}

// Members may share their packed bytes, so it is their sum that the file must back.
static void check_directory(zip_t *archive, Input *file) {
  const char *path = input_name(file);
  uint64_t room = input_file_bytes(file);
  for (int64_t index = 0; index < zip_get_num_entries(archive, 0); index++) {
    zip_stat_t member = describe_member(archive, index, path);
    if (ends_with(member.name, "/data.pkl") || strcmp(member.name, "data.pkl") == 0) {
      refuse_pickle(path);
    }
    REQUIRE(member.encryption_method == ZIP_EM_NONE, "%s is encrypted; unpack it first", path);
    REQUIRE(member.comp_method == ZIP_CM_STORE || member.comp_method == ZIP_CM_DEFLATE,
            "%s packs \"%.200s\" with zip method %d, but an npz file is stored or deflated; unpack it first", path,
            member.name, member.comp_method);
    REQUIRE(member.comp_size <= room, "%s is corrupt: its members claim more than the file's %" PRId64 " bytes", path,
            input_file_bytes(file));
    room -= member.comp_size;
    bool is_backed = member.comp_method == ZIP_CM_STORE ? member.size == member.comp_size
                                                        : member.size / DEFLATE_BEST_RATIO <= member.comp_size;
    REQUIRE(is_backed,
            "%s is corrupt: \"%.200s\" claims %" PRIu64 " bytes, which its %" PRIu64 " packed ones cannot give", path,
            member.name, member.size, member.comp_size);
  }
}

// No CRC covers a name, but each is stored twice. libzip's own comparison also refuses sound archives, so this walks
// the members' headers, for as long as they follow each other in the directory's order.
static void check_names(zip_t *archive, Input *file) {
  enum { NAME_LENGTH_AT = 26, EXTRA_LENGTH_AT = 28, NAME_AT = 30 };
  char *header = pool_allocate(NAME_AT + UINT16_MAX + 1, 1);
  int64_t offset = 0;
  for (int64_t index = 0; index < zip_get_num_entries(archive, 0); index++) {
    const char *name = zip_get_name(archive, index, ZIP_FL_ENC_RAW);
    size_t length = name ? strlen(name) : SIZE_MAX;
    if (length > UINT16_MAX ||
        pread(input_descriptor(file), header, NAME_AT + length, offset) != (ssize_t)(NAME_AT + length)) {
      return;
    }
    header[NAME_AT + length] = '\0';
    uint16_t own_length = 0, extra_length = 0;
    memcpy(&own_length, header + NAME_LENGTH_AT, sizeof own_length);
    memcpy(&extra_length, header + EXTRA_LENGTH_AT, sizeof extra_length);
    if (memcmp(header, "PK\3\4", 4) != 0 || own_length != length) {
      return;
    }
    if (strcmp(header + NAME_AT, name) != 0) {
      REQUIRE(zip_name_locate(archive, header + NAME_AT, ZIP_FL_ENC_RAW) >= 0,
              "%s is corrupt: its directory calls the member \"%.200s\" \"%.200s\"", input_name(file), header + NAME_AT,
              name);
      return;
    }
    offset +=
        NAME_AT + own_length + extra_length + (int64_t)describe_member(archive, index, input_name(file)).comp_size;
  }
}

static size_t read_member(void *source, void *destination, size_t bytes) {
  Member *member = source;
  size_t done = 0;
  while (done < bytes) {
    int64_t count = zip_fread(member->stream, (char *)destination + done, bytes - done);
    REQUIRE(count >= 0, "%s is corrupt (zip: %s)", member->name, zip_file_strerror(member->stream));
    if (count == 0) {
      break;
    }
    done += (size_t)count;
  }
  return done;
}

// As in NumPy, a member with another ending is an array if it starts as one.
static void add_member(zip_t *archive, const zip_stat_t *entry, const char *path, Contents *contents) {
  Member member = {pool_format("\"%.200s\" in %s", entry->name, path), zip_fopen_index(archive, entry->index, 0)};
  REQUIRE(member.stream, "%s is corrupt (zip: %s)", member.name, zip_strerror(archive));
  pool_defer(close_stream, member.stream);
  Input *input = input_over(member.name, (int64_t)entry->size, read_member, &member);
  bool has_ending = ends_with(entry->name, ".npy");
  if (!has_ending && !starts_as_npy(input)) {
    return;
  }
  const char *name = pool_format("%.*s", (int)(strlen(entry->name) - (has_ending ? strlen(".npy") : 0)), entry->name);
  if (!contents_wants(contents, name)) {
    return;
  }
  NpyArray array = read_npy_array(input);
  if (array.tensor) {
    contents_add_tensor(contents, name, array.tensor);
    return;
  }
  // Only the CRC tells an unknown type from a damaged header.
  char rest[1 << 14];
  while (input_read_up_to(input, rest, sizeof rest) > 0) {
  }
  if (array.text) {
    contents_add_text(contents, name, array.text, strlen(array.text));
  }
  strings_add(contents->unread, name);
  strings_add(contents->unread,
              array.text ? pool_format("%s holds strings, so it is in the metadata, load's second result", member.name)
                         : array.unsupported);
}

void read_npz(Input *file, Contents *contents) {
  const char *path = input_name(file);
  zip_t *archive = open_archive(file);
  check_directory(archive, file);
  check_names(archive, file);
  int64_t count = zip_get_num_entries(archive, 0);
  size_t mark = pool_mark();
  for (int64_t index = 0; index < count; index++) {
    zip_stat_t entry = describe_member(archive, index, path);
    if (!is_folder_or_attributes(entry.name)) {
      add_member(archive, &entry, path, contents);
    }
    pool_drain(mark);
  }
  REQUIRE(contents->count > 0 || contents->unread->count == 0, "%s", strings_at(contents->unread, 1));
  REQUIRE(count == 0 || contents->count > 0 || contents->chosen,
          "%s is a zip archive with no npy file in it; unpack it, and load one of its files", path);
}
