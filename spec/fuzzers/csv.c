// Reads each input with the default options or with some that its size picks, and checks its numbers against strtod.
#include <stdlib.h>
#include <string.h>

#include "io/csv/number.h"
#include "io/csv/table.h"
#include "spec/fuzzers/support/harness.h"

const char fuzz_seeds[] = "spec/{fuzzers/seeds,io/fixtures}/*.csv";

static void compare_with_strtod(const Sample *sample) {
  char *text = memcpy(pool_allocate(sample->size + 1, 1), sample->bytes, sample->size);
  for (const char *at = text; *at; at += strcspn(at, "0123456789")) {
    Field field = {at, strspn(at, "0123456789.eE+-"), false};
    Number number;
    char *end = NULL;
    double expected = strtod(at, &end);
    if (field.length > 0 && end == at + field.length) {
      EXPECT(csv_parse_number(field, '.', &number) && csv_number_real(&number) == expected);
    }
    at += field.length;
  }
}

// One of `count` choices, each made from other bits.
static int pick(uint64_t *bits, int count) {
  int choice = (int)(*bits % count);
  *bits /= count;
  return choice;
}

static bool is_given(uint64_t *bits) { return pick(bits, 4) == 3; }

void fuzz_one(const Sample *sample) {
  compare_with_strtod(sample);

  size_t size = sample->size;
  uint64_t bits = size % 2 ? size * 0x9E3779B97F4A7C15 >> 8 : 0;
  ddp_csv_column columns[] = {{.position = -1}, {.name = size % 5 ? NULL : "a", .position = (int64_t)size % 5}};
  ddp_csv_request request = {.path = sample->path, .columns = columns, .filling = -1};
  request.dtype = is_given(&bits) ? dtype_name(pick(&bits, DTYPE_COUNT)) : NULL;
  request.separator = is_given(&bits) ? ",; \t"[size / 2 % 4] : '\0';
  request.decimal = is_given(&bits) ? ".,"[size / 8 % 2] : '\0';
  request.header = is_given(&bits) ? DDP_CSV_HEADER_PRESENT + size / 16 % 2 : DDP_CSV_HEADER_UNKNOWN;
  request.skip_rows = is_given(&bits) ? (int64_t)size % 3 : -1;
  request.skip_footer = is_given(&bits) ? (int64_t)size / 3 % 3 : -1;
  request.column_count = is_given(&bits) ? 2 : 0;
  request.missing = pick(&bits, 3);
  request.comment = is_given(&bits) ? '#' : '\0';
  request.labels = &columns[0];
  request.label_count = is_given(&bits);
  request.strings = &columns[1];
  request.string_count = is_given(&bits);
  CsvTable table = csv_read(&request);
  EXPECT(table.values->numel * dtype_size(table.values->dtype) <= table.values->storage->bytes);
  EXPECT(request.string_count == 0 || table.strings[0]->count == table.values->shape[0]);
}
