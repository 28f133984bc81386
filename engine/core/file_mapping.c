#include "core/file_mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// A fault also maps the pages around it, up to a huge page.
enum { FAULT_AROUND_BYTES = 1 << 21, PAGES_AT_ONCE = 1024 };

struct MappedFile {
  Object object;
  int descriptor;
  struct stat status;
  char name[];
};

typedef struct Mapping {
  Pending check;
  MappedFile *file;
  char *start;
  int64_t bytes;
} Mapping;

static void close_file(void *self) {
  MappedFile *file = self;
  if (file->descriptor >= 0) {
    close(file->descriptor);
  }
  free(file);
}

MappedFile *mapped_file_new(const char *name, int descriptor) {
  MappedFile *file = object_new(sizeof *file + strlen(name) + 1, close_file);
  memcpy(file->name, name, strlen(name) + 1);
  file->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  REQUIRE(file->descriptor >= 0 && fstat(file->descriptor, &file->status) == 0, "cannot map %s: %s", name,
          strerror(errno));
  return file;
}

static void check_file(Pending *check) {
  const MappedFile *file = ((Mapping *)check)->file;
  struct stat now;
  REQUIRE(fstat(file->descriptor, &now) == 0, "cannot read the mapped file %s: %s", file->name, strerror(errno));
  REQUIRE(now.st_size == file->status.st_size && now.st_mtim.tv_sec == file->status.st_mtim.tv_sec &&
              now.st_mtim.tv_nsec == file->status.st_mtim.tv_nsec,
          "%s was %s after it was mapped, so its tensors have lost their values; load it again", file->name,
          now.st_size < file->status.st_size ? "cut short" : "changed in place");
}

static void unmap(void *self) {
  Mapping *mapping = self;
  if (mapping->start != MAP_FAILED) {
    munmap(mapping->start, (size_t)mapping->bytes);
  }
  release(mapping->file);
  free(mapping);
}

Storage *storage_map(MappedFile *file, int64_t offset, int64_t bytes) {
  int64_t lead = offset % getpagesize();
  Mapping *mapping = object_new(sizeof *mapping, unmap);
  mapping->check.wait = check_file;
  mapping->file = retain(file);
  mapping->bytes = lead + bytes;
  // Without MAP_NORESERVE, a tensor that is larger than the machine's memory would be refused.
  mapping->start = mmap(NULL, (size_t)mapping->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                        file->descriptor, offset - lead);
  REQUIRE(mapping->start != MAP_FAILED, "cannot map %s: %s; load fewer names at a time, or load it without mmap",
          file->name, strerror(errno));
  Storage *storage = storage_borrow(DEVICE_CPU, mapping->start + lead, bytes, &mapping->check.object);
  storage->pending = retain(mapping);
  return storage;
}

bool storage_is_mapped(const Storage *storage) { return storage->owner && storage->owner->destroy == unmap; }

// In an entry of /proc/self/pagemap, a page that was written to is present or swapped, and no longer the file's.
static bool was_written(uint64_t entry) {
  enum { OF_FILE = 61, SWAPPED = 62 };
  return entry >> SWAPPED && !(entry >> OF_FILE & 1);
}

static void drop_unwritten(char *start, const uint64_t *entries, int64_t count) {
  for (int64_t first = 0, end = 0; first < count; first = ++end) {
    while (end < count && !was_written(entries[end])) {
      end++;
    }
    madvise(start + first * getpagesize(), (size_t)((end - first) * getpagesize()), MADV_DONTNEED);
  }
}

void tensor_drop_mapped_pages(const Tensor *tensor) {
  int table = storage_is_mapped(tensor->storage) ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1;
  if (table < 0) {
    return;
  }
  const Mapping *mapping = (const Mapping *)tensor->storage->owner;
  int64_t page = getpagesize(), offset = (char *)tensor->data - mapping->start;
  int64_t end = offset + tensor_span_bytes(tensor) + FAULT_AROUND_BYTES;
  end = ((end < mapping->bytes ? end : mapping->bytes) + page - 1) / page;
  uint64_t entries[PAGES_AT_ONCE];
  for (int64_t at = offset > FAULT_AROUND_BYTES ? (offset - FAULT_AROUND_BYTES) / page : 0; at < end;
       at += PAGES_AT_ONCE) {
    char *start = mapping->start + at * page;
    size_t count = (size_t)(end - at < PAGES_AT_ONCE ? end - at : PAGES_AT_ONCE);
    ssize_t got = pread(table, entries, count * sizeof *entries, (off_t)((uintptr_t)start / page * sizeof *entries));
    drop_unwritten(start, entries, got / (ssize_t)sizeof *entries);
  }
  close(table);
}
