#include "io/tensors/contents.h"

#include <stdlib.h>
#include <string.h>

#include "dispatch/kernel_calls.h"

static void destroy_contents(void *self) {
  Contents *contents = self;
  for (int64_t i = 0; i < contents->count; i++) {
    free((char *)contents->entries[i].name);
    free((char *)contents->entries[i].text);
    release(contents->entries[i].tensor);
  }
  release(contents->unread);
  free(contents->entries);
  free(contents);
}

Contents *contents_new(Device device) {
  Contents *contents = object_new(sizeof *contents, destroy_contents);
  contents->device = device;
  contents->unread = retain(strings_new());
  return contents;
}

static int compare_names(const void *first, const void *second) {
  return strcmp(*(const char *const *)first, *(const char *const *)second);
}

void contents_choose(Contents *contents, const char *const *names, int64_t count) {
  contents->chosen = memcpy(pool_allocate(count + 1, sizeof *names), names, count * sizeof *names);
  contents->chosen_count = count;
  qsort(contents->chosen, count, sizeof *names, compare_names);
}

bool contents_wants(const Contents *contents, const char *name) {
  return !contents->chosen || bsearch(&name, contents->chosen, contents->chosen_count, sizeof name, compare_names);
}

static const char *copy_of(const char *text, size_t bytes) { return memcpy(checked_calloc(bytes + 1, 1), text, bytes); }

static ddp_file_entry *add_entry(Contents *contents, const char *name) {
  if (contents->count == contents->capacity) {
    int64_t capacity = 2 * contents->capacity + 1;
    contents->entries = checked_realloc(contents->entries, capacity, sizeof *contents->entries);
    contents->capacity = capacity;
  }
  contents->entries[contents->count] = (ddp_file_entry){.name = copy_of(name, strlen(name))};
  return &contents->entries[contents->count++];
}

void contents_add_tensor(Contents *contents, const char *name, Tensor *tensor) {
  ddp_file_entry *entry = add_entry(contents, name);
  entry->tensor = retain(on_device(tensor, contents->device));
}

void contents_add_text(Contents *contents, const char *name, const char *text, size_t bytes) {
  ddp_file_entry *entry = add_entry(contents, name);
  entry->text = copy_of(text, bytes);
  entry->text_bytes = bytes;
}
