#include "io/file/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/object.h"
#include "io/file/folder.h"
#include "io/file/temporaries.h"

enum { MOST_LINKS = 40, BUFFER_BYTES = 1 << 16 };

struct ddp_output {
  Object object;
  bool is_kept;
  const char *path;   // As the user gave it.
  const char *target; // Where its links lead.
  const char *folder; // The target's, ending in a slash.
  bool replaces;
  Temporary temporary; // Its path is NULL before it is made and after it is renamed.
  int write_error;     // The errno of the first write that failed.
  FILE *stream;        // It owns the temporary's descriptor.
  struct sigaction on_size_limit;
  char buffer[BUFFER_BYTES];
};

_Noreturn static void fail_to_write(const Output *output, const char *cause) {
  fail("cannot write %s: %s%s", output->path, cause, output->replaces ? "; the old file is unchanged" : "");
}

static void check(const Output *output, bool succeeded) {
  if (!succeeded) {
    fail_to_write(output, errno == EFBIG ? "File too large (see `ulimit -f`)" : strerror(errno));
  }
}

static void close_file(Output *output) {
  if (output->temporary.path) {
    unlink(output->temporary.path);
  }
  if (output->stream) {
    fclose(output->stream);
  } else if (output->temporary.path) {
    close(output->temporary.descriptor);
  }
}

static void close_output(void *context) {
  Output *output = context;
  if (!output->is_kept) {
    close_file(output);
  }
  sigaction(SIGXFSZ, &output->on_size_limit, NULL);
}

static void destroy_output(void *self) {
  if (((Output *)self)->is_kept) {
    close_file(self);
  }
  free(self);
}

// Unlike realpath, it also follows a link to a file that does not exist yet.
static const char *follow_links(const char *path) {
  char *link = pool_allocate(PATH_MAX + 1, 1);
  for (int step = 0; step < MOST_LINKS; step++) {
    ssize_t length = readlink(path, link, PATH_MAX);
    if (length < 0) {
      break;
    }
    path = pool_format("%s%.*s", link[0] == '/' ? "" : folder_of(path), (int)length, link);
  }
  return path;
}

// Renaming would replace a device, or a file that is protected from writing, without complaint.
static void inspect_target(Output *output, struct stat *status) {
  if (stat(output->path, status) != 0) {
    check(output, errno == ENOENT);
    return;
  }
  if (!S_ISREG(status->st_mode)) {
    fail_to_write(output, S_ISDIR(status->st_mode) ? "it is a folder" : "it is a pipe or device, not a file");
  }
  output->replaces = true;
  check(output, faccessat(AT_FDCWD, output->target, W_OK, AT_EACCESS) == 0);
}

// Some file systems have no owners or modes, and only root may give a file away, so these are attempts.
static void inherit_access(int descriptor, const struct stat *old) {
  bool keeps_group = fchown(descriptor, old->st_uid, old->st_gid) == 0 || fchown(descriptor, -1, old->st_gid) == 0;
  fchmod(descriptor, old->st_mode & (keeps_group ? ACCESSPERMS : S_IRWXU | S_IRWXO));
}

Output *output_open(const char *path) {
  Output *output = object_new(sizeof *output, destroy_output);
  output_retarget(output, path);
  struct stat old;
  inspect_target(output, &old);
  temporaries_sweep(output->folder);
  output->temporary = temporary_create(output->folder, output->replaces ? S_IRUSR | S_IWUSR : DEFFILEMODE);
  int cause = errno;
  // Past the limit on a file's size, a write should fail and not end the process.
  sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = SIG_IGN}, &output->on_size_limit);
  pool_defer(close_output, output);
  if (!output->temporary.path) {
    fail_to_write(output, cause == ENOENT ? pool_format("there is no folder %s", output->folder)
                                          : pool_format("%s, in the folder %s", strerror(cause), output->folder));
  }
  if (output->replaces) {
    inherit_access(output->temporary.descriptor, &old);
  }
  output->stream = fdopen(output->temporary.descriptor, "wb");
  check(output, output->stream != NULL);
  setvbuf(output->stream, output->buffer, _IOFBF, sizeof output->buffer);
  return output;
}

Output *output_keep(Output *output) {
  output->path = intern(output->path);
  output->target = intern(output->target);
  output->folder = intern(output->folder);
  output->temporary.path = intern(output->temporary.path);
  output->is_kept = true;
  return retain(output);
}

bool output_try_write(Output *output, const void *data, size_t bytes) {
  if (!output->write_error && fwrite(data, 1, bytes, output->stream) != bytes) {
    output->write_error = errno;
  }
  return !output->write_error;
}

void output_require_written(const Output *output) {
  errno = output->write_error;
  check(output, !output->write_error);
}

void output_write(Output *output, const void *data, size_t bytes) {
  output_try_write(output, data, bytes);
  output_require_written(output);
}

void output_rewind(Output *output) { check(output, fseek(output->stream, 0, SEEK_SET) == 0); }

void output_truncate(Output *output) {
  output_rewind(output);
  check(output, ftruncate(output->temporary.descriptor, 0) == 0);
}

void output_retarget(Output *output, const char *path) {
  output->path = path;
  output->target = follow_links(path);
  output->folder = folder_of(output->target);
}

static const char *name_in_folder(const char *path) { return strrchr(path, '/') ? strrchr(path, '/') + 1 : path; }

OutputClaim output_claim(const Output *output) {
  OutputClaim claim = {0};
  snprintf(claim.temporary, sizeof claim.temporary, "%s", name_in_folder(output->temporary.path));
  snprintf(claim.target, sizeof claim.target, "%s", name_in_folder(output->target));
  return claim;
}

bool output_claim_covers(const OutputClaim *claim, const char *path) {
  const char *target = follow_links(path);
  return strcmp(name_in_folder(target), claim->target) == 0 &&
         access(pool_format("%s%s", folder_of(target), claim->temporary), F_OK) == 0;
}

// EINVAL is from a file system that has nothing to sync.
static bool sync_descriptor(int descriptor) { return fsync(descriptor) == 0 || errno == EINVAL; }

void output_commit(Output *output) {
  output_require_written(output);
  check(output, fflush(output->stream) == 0 && sync_descriptor(output->temporary.descriptor));
  check(output, rename(output->temporary.path, output->target) == 0);
  output->temporary.path = NULL;
  // A folder that may be written but not read cannot be opened.
  int folder = open(output->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder >= 0) {
    int cause = sync_descriptor(folder) ? 0 : errno;
    close(folder);
    REQUIRE(!cause, "%s was written, but may not survive a power cut: cannot sync its folder: %s", output->path,
            strerror(cause));
  }
}

void output_write_file(const char *path, const void *data, size_t bytes) {
  Output *output = output_open(path);
  output_write(output, data, bytes);
  output_commit(output);
}
