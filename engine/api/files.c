// Entry points for files of tensors, plain files and folders.
#include "backend/devices.h"
#include "dispatch/linked_copies.h"
#include "io/file/folder.h"
#include "io/file/output.h"
#include "io/tensors/load.h"
#include "io/tensors/safetensors_write.h"
#include "io/tensors/split_save.h"

ddp_status ddp_file_save(const char *path, const ddp_file_entry *entries, int64_t count, bool with_checksum) {
  GUARD_BEGIN;
  modes.subject = "save";
  modes.grad_enabled = false;
  bool has_split = false;
  for (int64_t i = 0; i < count; i++) {
    if (entries[i].tensor) {
      require_current(entries[i].tensor);
    }
    has_split |= is_split(entries[i].tensor);
  }
  if (has_split) {
    save_with_split_tensors(path, entries, count, with_checksum);
  } else if (path) {
    write_safetensors(output_open(path), entries, count, with_checksum);
  }
  GUARD_END;
}

static ddp_status attempt_load(const char *path, const ddp_load_options *options, ddp_file_contents **contents) {
  GUARD_BEGIN;
  modes.subject = "load";
  Device device = options->device ? device_parse(options->device) : device_default();
  backend_for(device);
  *contents = retain(read_tensor_file_with(path, device, options));
  GUARD_END;
}

static ddp_status report_out_of_memory(const char *path) {
  GUARD_BEGIN;
  fail_with(DDP_OUT_OF_MEMORY, "load: %s does not fit: %s", path, ddp_last_error());
  GUARD_END;
}

ddp_status ddp_file_load(const char *path, const ddp_load_options *options, ddp_file_contents **contents) {
  ddp_status status = attempt_load(path, options, contents);
  return status == DDP_OUT_OF_MEMORY ? report_out_of_memory(path) : status;
}

bool ddp_file_has_names(const ddp_file_contents *contents) { return contents->has_names; }
int64_t ddp_file_entry_count(const ddp_file_contents *contents) { return contents->count; }

void ddp_file_take_entry(const ddp_file_contents *contents, int64_t position, ddp_file_entry *entry) {
  *entry = contents->entries[position - 1];
  retain(entry->tensor);
}

ddp_strings *ddp_file_unread_arrays(const ddp_file_contents *contents) { return retain(contents->unread); }
void ddp_file_release(ddp_file_contents *contents) { release(contents); }

ddp_status ddp_file_write(const char *path, const char *data, size_t bytes) {
  GUARD_BEGIN;
  output_write_file(path, data, bytes);
  GUARD_END;
}

ddp_status ddp_folder_make(const char *path) {
  GUARD_BEGIN;
  folder_make(path);
  GUARD_END;
}

ddp_status ddp_folder_list(const char *path, const char *name, ddp_folder_listing *listing) {
  GUARD_BEGIN;
  modes.subject = name;
  *listing = folder_list(path);
  retain(listing->folders);
  retain(listing->files);
  retain(listing->broken_links);
  GUARD_END;
}

int64_t ddp_strings_count(const ddp_strings *strings) { return strings->count; }
const char *ddp_strings_at(const ddp_strings *strings, int64_t position) { return strings_at(strings, position - 1); }
void ddp_strings_release(ddp_strings *strings) { release(strings); }
