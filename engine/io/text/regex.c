#include "io/text/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

#include "io/text/unicode.h"

enum { SUBSTITUTE = 0x1A, FEW_SPANS = 1 << 12, LEAST_STEPS = 10000000, STEPS_PER_BYTE = 16 };

struct ddp_regex {
  Object object;
  pcre2_code *code;
  pcre2_match_data *match;
  pcre2_match_context *limits;
  ddp_span *spans;
  size_t capacity;
};

static void destroy_regex(void *self) {
  Regex *regex = self;
  free(regex->spans);
  pcre2_match_context_free(regex->limits);
  pcre2_match_data_free(regex->match);
  pcre2_code_free(regex->code);
  free(regex);
}

static const char *error_text(int code) {
  enum { ROOM = 256 };
  PCRE2_UCHAR *text = pool_allocate(ROOM, 1);
  pcre2_get_error_message(code, text, ROOM);
  return (const char *)text;
}

Regex *regex_compile(const char *pattern) {
  Regex *regex = object_new(sizeof *regex, destroy_regex);
  int code = 0;
  size_t offset = 0;
  uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  regex->code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, options, &code, &offset, NULL);
  REQUIRE(regex->code, "%s", error_text(code));
  // Where this fails, PCRE2 interprets the pattern.
  pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE);
  regex->match = pcre2_match_data_create(1, NULL);
  regex->limits = pcre2_match_context_create(NULL);
  REQUIRE(regex->match && regex->limits, "out of memory for a pattern");
  return regex;
}

static PCRE2_SPTR valid_utf8(const char *text, size_t bytes) {
  size_t valid = unicode_valid_bytes(text, bytes);
  if (valid == bytes) {
    return (PCRE2_SPTR)text;
  }
  char *copy = memcpy(pool_allocate(bytes, 1), text, bytes);
  for (; valid < bytes; valid += unicode_valid_bytes(copy + valid, bytes - valid)) {
    copy[valid] = SUBSTITUTE;
  }
  return (PCRE2_SPTR)copy;
}

static void reserve(Regex *regex, size_t capacity) {
  regex->spans = checked_realloc(regex->spans, capacity, sizeof *regex->spans);
  regex->capacity = capacity;
}

static size_t after_character(PCRE2_SPTR subject, size_t bytes, size_t start) {
  do {
    start++;
  } while (start < bytes && (subject[start] & 0xC0) == 0x80);
  return start;
}

const ddp_span *regex_find_all(Regex *regex, const char *text, size_t bytes, int32_t *count) {
  REQUIRE(bytes < INT32_MAX, "a text must be shorter than 2 GB");
  PCRE2_SPTR subject = valid_utf8(text, bytes);
  const size_t *span = pcre2_get_ovector_pointer(regex->match);
  // A pattern may step back over a whole run of spaces, so PCRE2's fixed limit would refuse a long one.
  size_t steps = LEAST_STEPS + STEPS_PER_BYTE * bytes, found = 0;
  pcre2_set_match_limit(regex->limits, steps < UINT32_MAX ? (uint32_t)steps : UINT32_MAX);
  if (regex->capacity > FEW_SPANS) {
    reserve(regex, FEW_SPANS);
  }
  for (size_t start = 0; start <= bytes;) {
    int code = pcre2_match(regex->code, subject, bytes, start, PCRE2_NO_UTF_CHECK, regex->match, regex->limits);
    if (code == PCRE2_ERROR_NOMATCH) {
      break;
    }
    REQUIRE(code >= 0, "cannot split the text at byte %zu: %s", start + 1, error_text(code));
    if (span[0] < span[1] || found == 0 || (size_t)regex->spans[found - 1].stop != span[1]) {
      if (found == regex->capacity) {
        reserve(regex, 2 * found + 16);
      }
      regex->spans[found++] = (ddp_span){(int32_t)span[0], (int32_t)span[1]};
    }
    start = span[0] < span[1] ? span[1] : after_character(subject, bytes, span[1]);
  }
  *count = (int32_t)found;
  return regex->spans;
}
