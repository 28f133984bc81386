#include "io/tensors/load.h"
#include "spec/fuzzers/support/harness.h"

const char fuzz_seeds[] = "spec/io/fixtures/*.safetensors";

// The first read passes over most tensors.
void fuzz_one(const Sample *sample) {
  ddp_load_options some = {.mmap = true, .names = (const char *[]){"int64", "a"}, .name_count = 2};
  read_tensor_file_with(sample->path, DEVICE_CPU, &some);
  read_tensor_file(sample->path, DEVICE_CPU);
}
