#include "core/dtype.h"

#include <string.h>

#include "core/error.h"

static const char *const names[DTYPE_COUNT] = {"bool",    "uint8",    "int32",   "int64",
                                               "float16", "bfloat16", "float32", "float64"};

const char *dtype_name(DType dtype) { return names[dtype]; }

DType dtype_parse(const char *name) {
  for (int dtype = DTYPE_COUNT - 1; dtype >= 0; dtype--) {
    if (strcmp(name, names[dtype]) == 0) {
      return (DType)dtype;
    }
  }
  fail("unknown dtype \"%s\"; the dtypes are float32, float64, bfloat16, float16, int64, int32, uint8 and bool", name);
}

DType dtype_promote(DType first, DType second) {
  DType lower = first < second ? first : second;
  DType higher = first < second ? second : first;
  // Neither 16-bit type holds the other.
  return lower == DTYPE_FLOAT16 && higher == DTYPE_BFLOAT16 ? DTYPE_FLOAT32 : higher;
}
