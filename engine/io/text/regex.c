#include "io/text/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

enum { SUBSTITUTE = 0x1A };

struct ddp_regex {
  Object object;
  pcre2_code *code;
  pcre2_match_data *match;
};

static void destroy_regex(void *self) {
  Regex *regex = self;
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
  regex->code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP, &code, &offset, NULL);
  REQUIRE(regex->code, "the pattern %s is wrong at byte %zu: %s", pattern, offset + 1, error_text(code));
  // Where this fails, PCRE2 interprets the pattern.
  pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE);
  regex->match = pcre2_match_data_create(1, NULL);
  REQUIRE(regex->match, "out of memory for a pattern");
  return regex;
}

// PCRE2 checks all the text before it matches, and says where the first invalid byte is.
static PCRE2_SPTR valid_utf8(Regex *regex, const char *text, size_t bytes) {
  PCRE2_UCHAR *copy = memcpy(pool_allocate(bytes + 1, 1), text, bytes);
  for (size_t start = 0; start < bytes; copy[start++] = SUBSTITUTE) {
    int code = pcre2_match(regex->code, copy + start, bytes - start, 0, PCRE2_ANCHORED, regex->match, NULL);
    if (code > PCRE2_ERROR_UTF8_ERR1 || code < PCRE2_ERROR_UTF8_ERR21) {
      break;
    }
    start += pcre2_get_startchar(regex->match);
  }
  return copy;
}

void regex_split(Regex *regex, const char *text, size_t bytes, bool *is_last) {
  PCRE2_SPTR subject = valid_utf8(regex, text, bytes);
  const size_t *span = pcre2_get_ovector_pointer(regex->match);
  memset(is_last, 0, bytes);
  for (size_t start = 0; start < bytes; start = span[1]) {
    int code = pcre2_match(regex->code, subject, bytes, start, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, regex->match, NULL);
    if (code == PCRE2_ERROR_NOMATCH) {
      is_last[bytes - 1] = true;
      return;
    }
    REQUIRE(code >= 0, "cannot split the text at byte %zu: %s", start + 1, error_text(code));
    if (span[0] > start) {
      is_last[span[0] - 1] = true;
    }
    is_last[span[1] - 1] = true;
  }
}
