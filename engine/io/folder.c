// Lists a folder. Links count as what they point to.
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "dispatch/operator.h"

typedef struct Listing {
  DIR *folder;
  FILE *stream;
  char *text;
  size_t length;
} Listing;

static void close_listing(void *context) {
  Listing *listing = context;
  if (listing->folder) {
    closedir(listing->folder);
  }
  if (listing->stream) {
    fclose(listing->stream);
  }
  free(listing->text);
}

// Most file systems give the type with the name, which spares a call for each file.
static char kind_of(DIR *folder, const struct dirent *entry) {
  if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN) {
    return entry->d_type == DT_DIR ? 'd' : 'f';
  }
  struct stat status;
  if (fstatat(dirfd(folder), entry->d_name, &status, 0) != 0) {
    return '?';
  }
  return S_ISDIR(status.st_mode) ? 'd' : 'f';
}

static Tensor *list_folder(Call *call) {
  const char *path = call->args[0].text;
  modes.subject = intern(call->args[1].text);
  Listing *listing = pool_allocate(1, sizeof *listing);
  pool_defer(close_listing, listing);
  listing->folder = opendir(path);
  struct stat status;
  if (!listing->folder || fstat(dirfd(listing->folder), &status) != 0) {
    fail("cannot open the folder %s: %s", path, strerror(errno));
  }
  listing->stream = open_memstream(&listing->text, &listing->length);
  bool has_room = listing->stream;
  while (has_room) {
    errno = 0;
    const struct dirent *entry = readdir(listing->folder);
    if (!entry) {
      break;
    }
    has_room = fprintf(listing->stream, "%c%s/", kind_of(listing->folder, entry), entry->d_name) > 0;
  }
  REQUIRE(has_room && errno == 0 && fflush(listing->stream) == 0, "cannot list the folder %s: %s", path,
          strerror(errno));
  add_result(call, value_from_text(listing->text));
  add_result(call, value_from_text(pool_format("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino)));
  return NULL;
}

OPERATOR(list_folder, INTERNAL, "Text path, Text subject",
         "A folder's entries in no order, each as d (folder), f (file) or ? (broken link), its name and a slash; and a "
         "text that is the same by whichever path the folder is reached.",
         .forward = list_folder);
