// The input is a line with each operand's number of dimensions as a digit, and then the equation.
#include <string.h>

#include "core/object.h"
#include "ops/linalg/einsum_equation.h"
#include "spec/fuzzers/support/harness.h"

const char fuzz_seeds[] = "spec/fuzzers/seeds/*.einsum";

void fuzz_one(const Sample *sample) {
  char *text = memcpy(pool_allocate(sample->size + 1, 1), sample->bytes, sample->size);
  int count = (int)strcspn(text, "\n"), *ndims = pool_allocate((size_t)count + 1, sizeof *ndims);
  for (int i = 0; i < count; i++) {
    ndims[i] = (unsigned char)(text[i] - '0') % (MAX_DIMS + 1);
  }
  Equation equation = equation_parse(text + count + (text[count] == '\n'), ndims, count);
  LabelSet seen = 0;
  for (int i = 0; i < count; i++) {
    EXPECT(equation.operands[i].count == ndims[i]);
    seen |= labels_in(&equation.operands[i]);
  }
  EXPECT(seen < label_bit(LABEL_COUNT));
  EXPECT(equation.output.count <= MAX_DIMS);
  EXPECT(__builtin_popcountll(labels_in(&equation.output) & seen) == equation.output.count);
}
