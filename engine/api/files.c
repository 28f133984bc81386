// Files of tensors, as ddp.h shows them.
#include "backend/devices.h"
#include "io/contents.h"
#include "io/safetensors.h"

ddp_status ddp_file_save(const char *path, const ddp_file_entry *entries, int64_t count, bool with_checksum) {
  GUARD_BEGIN;
  modes.subject = "save";
  write_safetensors(path, entries, count, with_checksum);
  GUARD_END;
}

static ddp_status attempt_load(const char *path, const char *name_of_device, ddp_file_contents **contents) {
  GUARD_BEGIN;
  modes.subject = "load";
  Device device = name_of_device ? device_parse(name_of_device) : device_default();
  backend_for(device);
  *contents = retain(read_tensor_file(path, device));
  GUARD_END;
}

static ddp_status blame_memory_on(const char *path) {
  GUARD_BEGIN;
  fail_with(DDP_OUT_OF_MEMORY, "load: %s does not fit: %s", path, ddp_last_error());
  GUARD_END;
}

ddp_status ddp_file_load(const char *path, const char *device, ddp_file_contents **contents) {
  ddp_status status = attempt_load(path, device, contents);
  return status == DDP_OUT_OF_MEMORY ? blame_memory_on(path) : status;
}

bool ddp_file_has_names(const ddp_file_contents *contents) { return contents->has_names; }
int64_t ddp_file_entry_count(const ddp_file_contents *contents) { return contents->count; }

void ddp_file_take_entry(const ddp_file_contents *contents, int64_t position, ddp_file_entry *entry) {
  *entry = contents->entries[position - 1];
  retain(entry->tensor);
}

void ddp_file_release(ddp_file_contents *contents) { release(contents); }
