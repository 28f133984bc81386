#include "io/file/folder.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

static void close_folder(void *folder) { closedir(folder); }

// Most file systems give the type with the name, which spares a call for each file.
static StringList *list_for(const ddp_folder_listing *listing, DIR *folder, const struct dirent *entry) {
  if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN) {
    return entry->d_type == DT_DIR ? listing->folders : listing->files;
  }
  struct stat status;
  if (fstatat(dirfd(folder), entry->d_name, &status, 0) != 0) {
    return listing->broken_links;
  }
  return S_ISDIR(status.st_mode) ? listing->folders : listing->files;
}

ddp_folder_listing folder_list(const char *path) {
  DIR *folder = opendir(path);
  if (!folder) {
    fail("cannot open the folder %s: %s", path, strerror(errno));
  }
  pool_defer(close_folder, folder);
  struct stat status;
  REQUIRE(fstat(dirfd(folder), &status) == 0, "cannot open the folder %s: %s", path, strerror(errno));
  ddp_folder_listing listing = {strings_new(), strings_new(), strings_new(), status.st_dev, status.st_ino};
  for (;;) {
    errno = 0;
    const struct dirent *entry = readdir(folder);
    if (!entry) {
      REQUIRE(errno == 0, "cannot list the folder %s: %s", path, strerror(errno));
      return listing;
    }
    if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
      strings_add(list_for(&listing, folder, entry), entry->d_name);
    }
  }
}

void folder_make(const char *path) {
  for (size_t end = 1, length = strlen(path); end <= length; end++) {
    if (end < length && path[end] != '/') {
      continue;
    }
    const char *part = pool_format("%.*s", (int)end, path);
    int cause = mkdir(part, ACCESSPERMS) == 0 ? 0 : errno;
    struct stat status;
    REQUIRE(stat(part, &status) == 0, "cannot make the folder %s: %s", part, strerror(cause));
    REQUIRE(S_ISDIR(status.st_mode), "cannot write in %s: %s is a file, not a folder", path, part);
  }
}

const char *folder_of(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? pool_format("%.*s", (int)(slash - path + 1), path) : "./";
}
