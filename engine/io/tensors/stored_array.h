// The element types of tensor files, what each format calls them, and how they become a tensor.
//
// A type that the engine lacks is widened to one that holds all its values, so reading never rounds.
#ifndef DDP_IO_TENSORS_STORED_ARRAY_H
#define DDP_IO_TENSORS_STORED_ARRAY_H

#include "core/tensor.h"
#include "io/file/input.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "little-endian files are read and written as they are");

typedef enum Format { FORMAT_SAFETENSORS, FORMAT_NPY, FORMAT_IDX, FORMAT_COUNT } Format;

typedef struct ElementType {
  const char *name;
  const char *codes[FORMAT_COUNT]; // NULL where a format lacks the type.
  int width;
  DType dtype;
  uint64_t (*convert)(uint64_t bits); // From the file's bits to the dtype's; NULL if they are the same.
} ElementType;

// Returns NULL for an unknown code.
const ElementType *element_type_find(Format format, const char *code);
const ElementType *element_type_of(DType dtype);

// An array as a file describes it.
typedef struct StoredArray {
  const ElementType *type;
  bool is_big_endian;
  int ndim;
  int64_t shape[MAX_DIMS];
} StoredArray;

// `where` names the file, and the array if there are several. Each fails if no tensor can have that shape.
void stored_require_ndim(int64_t ndim, const char *where);
int64_t stored_bytes(const StoredArray *stored, const char *where);

// For messages: "int16 {2, 3}".
const char *stored_text(const StoredArray *stored);

// Reads a row-major tensor on the CPU, or maps it if the input allows that. The caller has checked that the input holds
// it.
Tensor *stored_read(const StoredArray *stored, Input *input, const char *where);

// The same for an array that must be all the rest of the input, which it checks.
Tensor *stored_read_rest(const StoredArray *stored, Input *input);

#endif
