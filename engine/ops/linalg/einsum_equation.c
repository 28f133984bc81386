#include "ops/linalg/einsum_equation.h"

#include <string.h>

#include "core/object.h"

enum { NO_ELLIPSIS = -1 };

static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
static const LabelSet LETTER_LABELS = ((LabelSet)1 << LETTER_COUNT) - 1;

// The subscripts of one operand, or of the output, as they are written.
typedef struct Written {
  Subscripts letters;
  int ellipsis; // How many letters come before it.
} Written;

const char *label_text(int label) {
  return label < LETTER_COUNT ? pool_format("subscript %c", letters[label])
                              : pool_format("dimension %d of the ellipsis", label - LABEL_COUNT);
}

// Reads up to a comma, an arrow or the end.
static Written read_subscripts(const char *text, const char **cursor, const char *owner) {
  Written written = {.ellipsis = NO_ELLIPSIS};
  for (; **cursor && **cursor != ',' && strncmp(*cursor, "->", 2) != 0; ++*cursor) {
    const char *letter = strchr(letters, **cursor);
    if (letter) {
      REQUIRE(written.letters.count < MAX_DIMS, "%s has more than %d subscripts, the most dimensions of a tensor",
              owner, MAX_DIMS);
      written.letters.labels[written.letters.count++] = (int)(letter - letters);
    } else if (strncmp(*cursor, "...", 3) == 0) {
      REQUIRE(written.ellipsis == NO_ELLIPSIS, "%s has two ellipses", owner);
      written.ellipsis = written.letters.count;
      *cursor += 2;
    } else {
      REQUIRE(**cursor == ' ', "character %td of the equation is not a letter, a comma, \"...\" or \"->\"",
              *cursor - text + 1);
    }
  }
  return written;
}

static Subscripts with_ellipsis_filled(const Written *written, int ellipsis_dims) {
  Subscripts all = {0};
  for (int i = 0; i <= written->letters.count; i++) {
    for (int d = i == written->ellipsis ? ellipsis_dims : 0; d > 0; d--) {
      all.labels[all.count++] = LABEL_COUNT - d;
    }
    if (i < written->letters.count) {
      all.labels[all.count++] = written->letters.labels[i];
    }
  }
  return all;
}

// Without an arrow, the output is the ellipsis and then the letters that appear once, in order.
static Written implicit_output(LabelSet single) {
  Written written = {.ellipsis = 0};
  for (int label = 0; label < LETTER_COUNT; label++) {
    if (single & label_bit(label)) {
      REQUIRE(written.letters.count < MAX_DIMS, "the result would have more than %d dimensions", MAX_DIMS);
      written.letters.labels[written.letters.count++] = label;
    }
  }
  return written;
}

static Written explicit_output(const char *text, const char *cursor, LabelSet seen) {
  Written written = read_subscripts(text, &cursor, "the output");
  REQUIRE(!*cursor, "the equation has a comma or a second arrow after \"->\"");
  LabelSet used = 0;
  for (int i = 0; i < written.letters.count; i++) {
    int label = written.letters.labels[i];
    REQUIRE(seen & label_bit(label), "%s is in the output, but in no operand", label_text(label));
    REQUIRE(!(used & label_bit(label)), "%s is in the output twice", label_text(label));
    used |= label_bit(label);
  }
  return written;
}

Equation equation_parse(const char *text, const int *ndims, int count) {
  REQUIRE(count > 0, "it needs at least one tensor after the equation");
  Equation equation = {.operands = pool_allocate((size_t)count, sizeof(Subscripts))};
  const char *cursor = text;
  LabelSet seen = 0, repeated = 0;
  for (int i = 0; i < count; i++) {
    REQUIRE(i == 0 || *cursor == ',', "the equation has subscripts for %d of the %d tensors", i, count);
    cursor += i > 0;
    Written written = read_subscripts(text, &cursor, pool_format("operand %d", i + 1));
    int left_over = ndims[i] - written.letters.count;
    REQUIRE(written.ellipsis == NO_ELLIPSIS ? left_over == 0 : left_over >= 0,
            "operand %d has %d dimension%s, but the equation gives it %d subscript%s", i + 1, ndims[i],
            ndims[i] == 1 ? "" : "s", written.letters.count, written.letters.count == 1 ? "" : "s");
    equation.operands[i] = with_ellipsis_filled(&written, left_over);
    for (int d = 0; d < ndims[i]; d++) {
      LabelSet bit = label_bit(equation.operands[i].labels[d]);
      repeated |= seen & bit;
      seen |= bit;
    }
  }
  REQUIRE(*cursor != ',', "the equation has subscripts for more than the %d tensor%s given", count,
          count == 1 ? "" : "s");
  Written output = *cursor ? explicit_output(text, cursor + 2, seen) : implicit_output(seen & ~repeated);
  int ellipsis_dims = output.ellipsis == NO_ELLIPSIS ? 0 : __builtin_popcountll(seen & ~LETTER_LABELS);
  REQUIRE(output.letters.count + ellipsis_dims <= MAX_DIMS, "the result would have more than %d dimensions", MAX_DIMS);
  equation.output = with_ellipsis_filled(&output, ellipsis_dims);
  return equation;
}
