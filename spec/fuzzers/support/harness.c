#include "spec/fuzzers/support/harness.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int sample_file;
static char sample_path[32];

void fuzz_report(const char *expectation) {
  fprintf(stderr, "ERROR: expected %s\n", expectation);
  abort();
}

// Returns libFuzzer's option that lists the seeds.
static char *seed_option(void) {
  glob_t found;
  EXPECT(glob(fuzz_seeds, GLOB_BRACE, NULL, &found) == 0);
  char *option = NULL;
  size_t size = 0;
  FILE *text = open_memstream(&option, &size);
  EXPECT(text);
  for (size_t i = 0; i < found.gl_pathc; i++) {
    fprintf(text, "%s%s", i == 0 ? "-seed_inputs=" : ",", found.gl_pathv[i]);
  }
  fclose(text);
  globfree(&found);
  return option;
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
  static char **extended;
  extended = checked_calloc(*count + 2, sizeof *extended);
  memcpy(extended, *arguments, *count * sizeof *extended);
  extended[(*count)++] = seed_option();
  *arguments = extended;

  sample_file = memfd_create("sample", MFD_CLOEXEC);
  EXPECT(sample_file >= 0);
  snprintf(sample_path, sizeof sample_path, "/proc/self/fd/%d", sample_file);
  return 0;
}

static ddp_status run_guarded(const Sample *sample) {
  GUARD_BEGIN;
  fuzz_one(sample);
  GUARD_END;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  EXPECT(pwrite(sample_file, bytes, size, 0) == (ssize_t)size && ftruncate(sample_file, (off_t)size) == 0);
  ddp_status status = run_guarded(&(Sample){sample_path, bytes, size});
  EXPECT(status != DDP_OUT_OF_MEMORY);
  return 0;
}
