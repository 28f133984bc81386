// Each record must be the text of the line whose number it gives, whatever was read before it.
#include <string.h>

#include "io/text/json_lines.h"
#include "spec/fuzzers/support/harness.h"

const char fuzz_seeds[] = "spec/{fuzzers/seeds/*,models/fixtures/tokenizers/bert}.jsonl";

void fuzz_one(const Sample *sample) {
  JsonLines *lines = json_lines_index(data_file_open(sample->path));
  size_t *starts = pool_allocate(sample->size + 2, sizeof *starts);
  int64_t line_count = 1, count = json_lines_count(lines);
  for (size_t i = 0; i < sample->size; i++) {
    if (sample->bytes[i] == '\n') {
      starts[line_count++] = i + 1;
    }
  }
  starts[line_count] = sample->size + 1;
  for (int64_t step = 0; step < count + 16 && count > 0; step++) {
    ddp_line line = json_lines_read(lines, step < count ? step : step * step % count);
    EXPECT(line.number >= 1 && line.number <= line_count);
    size_t start = starts[line.number - 1];
    EXPECT(line.bytes > 0 && start + line.bytes + 1 == starts[line.number]);
    EXPECT(memcmp(line.text, sample->bytes + start, line.bytes) == 0);
  }
}
