#include "spec/fuzzers/support/harness.h"

const char fuzz_seeds[] = "spec/fuzzers/seeds/*.idx{,.gz}";

void fuzz_one(const Sample *sample) { OP(read_idx, sample->path); }
