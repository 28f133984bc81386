// What is decoded must be encoded and decoded again to an equal document.
#include <string.h>

#include "io/text/json.h"
#include "spec/fuzzers/support/harness.h"

const char fuzz_seeds[] = "spec/models/fixtures/{tiny/config,published}.json";

void fuzz_one(const Sample *sample) {
  const JsonDocument *document = json_decode((const char *)sample->bytes, sample->size, sample->size % 4 == 0);
  const char *text = json_encode(document->items, document->count, (int)(sample->size % 3));
  EXPECT(json_equal(document->root, json_decode(text, strlen(text), false)->root));
}
