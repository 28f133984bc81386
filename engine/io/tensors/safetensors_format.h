// Safetensors: the length of a header as 8 little-endian bytes, the header in JSON, and the tensors' bytes, which the
// header's offsets cover with no hole or overlap. The header's "__metadata__" maps names to strings.
//
// The checksum is ours, and is one of those strings. It is the sum, modulo 2^64, of an XXH3 hash for each tensor (its
// name, dtype, shape and bytes) and for each other string (its name and text). Being a sum, it still holds after
// another program has written the same content in another order.
#ifndef DDP_IO_TENSORS_SAFETENSORS_FORMAT_H
#define DDP_IO_TENSORS_SAFETENSORS_FORMAT_H

#include "io/tensors/stored_array.h"
#include "io/text/json.h"

#define METADATA_KEY "__metadata__"
#define CHECKSUM_KEY "ddp_checksum"

// The format's own limit.
enum { SAFETENSORS_MOST_HEADER_BYTES = 100000000 };

// The pool owns a Checksum. `metadata` may be NULL.
typedef struct Checksum Checksum;
Checksum *checksum_new(json_t *metadata);

// The bytes that follow belong to this tensor.
void checksum_start_tensor(Checksum *checksum, const char *name, const StoredArray *stored);
void checksum_add_bytes(void *checksum, const void *data, size_t bytes);

// Always of the same length.
const char *checksum_text(const Checksum *checksum);

#endif
