// The allocator without its cache or size classes: AddressSanitizer knows each block's exact bounds, and libFuzzer sees
// each request.
#include "core/allocator.h"

#include <stdlib.h>

#include "spec/fuzzers/support/harness.h"

enum { ALIGNMENT = 64 };

Block *allocator_take(Device device, int64_t bytes) {
  void *data = NULL;
  EXPECT(bytes >= 0 && posix_memalign(&data, ALIGNMENT, (size_t)bytes) == 0);
  Block *block = checked_calloc(1, sizeof *block);
  *block = (Block){.data = data, .bytes = bytes, .device = device};
  return block;
}

void allocator_give_back(Block *block) {
  free(block->data);
  free(block);
}

void allocator_require_room(Device device, int64_t bytes) { allocator_give_back(allocator_take(device, bytes)); }

static void give_back_scratch(void *block) { allocator_give_back(block); }

void *allocator_scratch(Device device, int64_t bytes) {
  Block *block = allocator_take(device, bytes);
  pool_defer(give_back_scratch, block);
  return block->data;
}
