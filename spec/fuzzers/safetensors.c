#include "io/tensors/load.h"
#include "spec/fuzzers/support/harness.h"

const char fuzz_seeds[] = "spec/io/fixtures/*.safetensors";

void fuzz_one(const Sample *sample) { read_tensor_file(sample->path, DEVICE_CPU); }
