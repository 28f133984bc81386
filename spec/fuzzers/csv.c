// Reads each input with the default options or with some that its size picks, and checks its numbers against strtod.
#include <stdlib.h>
#include <string.h>

#include "io/csv_columns.h"
#include "io/csv_number.h"
#include "spec/fuzzers/support/harness.h"

const char fuzz_seeds[] = "spec/fuzzers/seeds/*.csv";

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

static Value sometimes(uint64_t *bits, Value value) { return pick(bits, 4) == 3 ? value : NIL; }

void fuzz_one(const Sample *sample) {
  static const char *const SEPARATORS[] = {",", ";", " ", "\t"}, *const DECIMALS[] = {".", ","};
  compare_with_strtod(sample);

  uint64_t bits = sample->size % 2 ? sample->size * 0x9E3779B97F4A7C15 >> 8 : 0;
  int dtype = DTYPE_FLOAT64 - pick(&bits, DTYPE_COUNT);
  Value separator = sometimes(&bits, VALUE(SEPARATORS[sample->size / 2 % 4]));
  Value decimal = sometimes(&bits, VALUE(DECIMALS[sample->size / 8 % 2]));
  Value header = sometimes(&bits, value_from_boolean(sample->size & 16));
  Value skip_rows = sometimes(&bits, VALUE(sample->size % 3));
  Value skip_footer = sometimes(&bits, VALUE(sample->size / 3 % 3));
  Value columns = sometimes(&bits, value_from_ints(INTS(-1, sample->size % 5)));
  Value filling = sometimes(&bits, VALUE(-1.0));
  Value drops = value_from_boolean(pick(&bits, 4) == 3);
  Tensor *table = OP(read_csv, sample->path, dtype, separator, decimal, header, skip_rows, skip_footer, columns,
                     "a" CSV_NAME_END, filling, drops);
  EXPECT(table->shape[1] > 0 && table->numel * dtype_size(table->dtype) <= table->storage->bytes);
}
