// What a libFuzzer target defines, and what it can use.
//
// A target has only engine/core and engine/io around it. An error from fail() is a refusal, and so fine. A sanitizer's
// report, a leak, a hang, a failed EXPECT, or an allocation past the limit in scripts/fuzz is a finding.
#ifndef DDP_SPEC_FUZZERS_HARNESS_H
#define DDP_SPEC_FUZZERS_HARNESS_H

#include "core/tensor.h"

typedef struct Sample {
  const char *path; // Of a file that holds the bytes.
  const uint8_t *bytes;
  size_t size;
} Sample;

// The files to start from: a glob pattern, which may have braces, from the project's root.
extern const char fuzz_seeds[];

// Runs under a guard.
void fuzz_one(const Sample *sample);

_Noreturn void fuzz_report(const char *expectation);

#define EXPECT(condition) ((condition) ? (void)0 : fuzz_report(#condition))

#endif
