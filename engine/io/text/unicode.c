#include "io/text/unicode.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum {
  LONGEST_DECOMPOSITION = 18,
  LONGEST_CHARACTER = 4,
  COMBINING_CLASSES = 256,
  SHORT_RUN = 16,
  // A stray byte is held as this surrogate plus its value. No valid text has one, and no form changes one.
  STRAY_BYTE = 0xDC00,
  CAPITAL_I_WITH_DOT = 0x130,
  COMBINING_DOT = 0x307,
};

typedef struct Codes {
  int32_t *items;
  size_t count, capacity;
} Codes;

static void free_codes(void *codes) { free(((Codes *)codes)->items); }

// Negative for a stray byte.
static int read_character(const char *text, size_t bytes, int32_t *code) {
  *code = (uint8_t)*text;
  return *code < 0x80 ? 1 : (int)utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)bytes, code);
}

size_t unicode_valid_bytes(const char *text, size_t bytes) {
  size_t done = 0;
  for (int32_t code = 0; done < bytes;) {
    int length = read_character(text + done, bytes - done, &code);
    if (length < 0) {
      break;
    }
    done += length;
  }
  return done;
}

static void add_converted(Codes *codes, int32_t code, ddp_text_form form) {
  int32_t *end = codes->items + codes->count;
  if (form != DDP_TEXT_LOWERCASE) {
    int options = UTF8PROC_DECOMPOSE | (form == DDP_TEXT_NFKC || form == DDP_TEXT_NFKD ? UTF8PROC_COMPAT : 0);
    utf8proc_ssize_t count = utf8proc_decompose_char(code, end, LONGEST_DECOMPOSITION, options, NULL);
    REQUIRE(count >= 0 && count <= LONGEST_DECOMPOSITION, "cannot decompose U+%04X", (unsigned)code);
    codes->count += count;
    return;
  }
  codes->items[codes->count++] = utf8proc_tolower(code);
  if (code == CAPITAL_I_WITH_DOT) {
    codes->items[codes->count++] = COMBINING_DOT;
  }
}

static Codes *read_converted(const char *text, size_t bytes, ddp_text_form form) {
  Codes *codes = pool_allocate(1, sizeof *codes);
  pool_defer(free_codes, codes);
  for (size_t done = 0; done < bytes;) {
    if (codes->count + LONGEST_DECOMPOSITION > codes->capacity) {
      codes->capacity += codes->capacity / 2 + (bytes - done) + LONGEST_DECOMPOSITION;
      codes->items = checked_realloc(codes->items, codes->capacity, sizeof *codes->items);
    }
    int32_t code = 0;
    int length = read_character(text + done, bytes - done, &code);
    if (length < 0) {
      codes->items[codes->count++] = STRAY_BYTE + (uint8_t)text[done++];
    } else {
      add_converted(codes, code, form);
      done += length;
    }
  }
  return codes;
}

static int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

static void sort_by_insertion(int32_t *marks, size_t count) {
  for (size_t i = 1; i < count; i++) {
    int32_t mark = marks[i];
    size_t place = i;
    for (; place > 0 && combining_class(marks[place - 1]) > combining_class(mark); place--) {
      marks[place] = marks[place - 1];
    }
    marks[place] = mark;
  }
}

static void sort_by_counting(int32_t *marks, size_t count) {
  size_t starts[COMBINING_CLASSES + 1] = {0};
  int32_t *copy = memcpy(checked_calloc(count, sizeof *marks), marks, count * sizeof *marks);
  for (size_t i = 0; i < count; i++) {
    starts[combining_class(copy[i]) + 1]++;
  }
  for (int i = 1; i < COMBINING_CLASSES; i++) {
    starts[i] += starts[i - 1];
  }
  for (size_t i = 0; i < count; i++) {
    marks[starts[combining_class(copy[i])]++] = copy[i];
  }
  free(copy);
}

// utf8proc's own ordering takes quadratic time in a run of marks.
static void order_marks(Codes *codes) {
  for (size_t first = 0; first < codes->count; first++) {
    size_t count = 0;
    while (first + count < codes->count && combining_class(codes->items[first + count]) != 0) {
      count++;
    }
    (count <= SHORT_RUN ? sort_by_insertion : sort_by_counting)(codes->items + first, count);
    first += count;
  }
}

const char *unicode_convert(ddp_text_form form, const char *text, size_t bytes, size_t *result_bytes) {
  Codes *codes = read_converted(text, bytes, form);
  if (form != DDP_TEXT_LOWERCASE) {
    order_marks(codes);
  }
  if (form == DDP_TEXT_NFC || form == DDP_TEXT_NFKC) {
    codes->count =
        utf8proc_normalize_utf32(codes->items, (utf8proc_ssize_t)codes->count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  }
  uint8_t *result = pool_allocate(codes->count + 1, LONGEST_CHARACTER), *end = result;
  for (size_t i = 0; i < codes->count; i++) {
    int32_t code = codes->items[i];
    if ((code & ~UINT8_MAX) == STRAY_BYTE) {
      *end++ = (uint8_t)code;
    } else {
      end += utf8proc_encode_char(code, end);
    }
  }
  *result_bytes = end - result;
  return (const char *)result;
}
