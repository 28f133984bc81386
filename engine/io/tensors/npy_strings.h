// NumPy's arrays of strings: items of one length, padded with zeros, in UTF-32 (kind U) or bytes (kind S).
#ifndef DDP_IO_TENSORS_NPY_STRINGS_H
#define DDP_IO_TENSORS_NPY_STRINGS_H

#include "io/tensors/stored_array.h"

typedef struct StringArray {
  char kind;
  int64_t length; // Of an item, in characters.
  bool is_fortran;
} StringArray;

// Reads the rest of the input: one string as itself, and an array as JSON. `stored` gives the shape and byte order.
// Returns NULL if they are not valid text.
const char *npy_read_strings(Input *input, StringArray array, const StoredArray *stored);

#endif
