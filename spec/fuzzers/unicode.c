// Any bytes can be converted and searched. Valid text gets utf8proc's own normal forms.
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "io/text/regex.h"
#include "io/text/unicode.h"
#include "spec/fuzzers/support/harness.h"

const char fuzz_seeds[] = "spec/fuzzers/seeds/*.jsonl";

static void check_form(const Sample *sample, ddp_text_form form, utf8proc_option_t options) {
  size_t bytes = 0;
  const char *converted = unicode_convert(form, (const char *)sample->bytes, sample->size, &bytes);
  uint8_t *expected = NULL;
  utf8proc_ssize_t length = utf8proc_map(sample->bytes, (utf8proc_ssize_t)sample->size, &expected, options);
  pool_defer(free, expected);
  EXPECT(length < 0 || ((size_t)length == bytes && memcmp(converted, expected, bytes) == 0));
}

void fuzz_one(const Sample *sample) {
  const char *text = (const char *)sample->bytes;
  check_form(sample, DDP_TEXT_NFC, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
  check_form(sample, DDP_TEXT_NFKD, UTF8PROC_STABLE | UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
  size_t bytes = 0;
  unicode_convert(DDP_TEXT_LOWERCASE, text, sample->size, &bytes);
  int32_t count = 0;
  const ddp_span *spans = regex_find_all(regex_compile(" ?\\p{L}+|\\s+(?!\\S)|\\d*"), text, sample->size, &count);
  for (int32_t i = 0; i < count; i++) {
    EXPECT(spans[i].start >= (i > 0 ? spans[i - 1].stop : 0) && (size_t)spans[i].stop <= sample->size);
  }
}
