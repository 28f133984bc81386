// Reads bytes from their start: a plain file, a gzip file, or a member of an archive. Every failure names the file and
// the cause.
//
// The pool owns an Input, and closes it. A size read from a file may be false: check it with input_require_rest or
// input_require_at_least before allocating for it.
#ifndef DDP_IO_FILE_INPUT_H
#define DDP_IO_FILE_INPUT_H

#include <stddef.h>
#include <stdint.h>

// Deflate cannot give more bytes than this for each that it is given.
enum { DEFLATE_BEST_RATIO = 1032 };

enum { INPUT_PEEK_BYTES = 256 };

typedef struct Input Input;

// The first unpacks a file that starts as gzip does; the second never unpacks.
Input *input_open(const char *path);
Input *input_open_plain(const char *path);

// An input of `total` bytes that `read` gives. That returns fewer than it is asked for only at the end, or fails.
Input *input_over(const char *name, int64_t total, size_t (*read)(void *source, void *destination, size_t bytes),
                  void *source);

// What to call it in a message.
const char *input_name(const Input *input);

// Of a file. The descriptor stays the input's.
int input_descriptor(const Input *input);
int64_t input_file_bytes(const Input *input);

// Before anything is read: the first INPUT_PEEK_BYTES, padded with zeros. `count` tells how many there are.
const uint8_t *input_peek(Input *input, size_t *count);

// Passes all that is read from now on to `observe`, as for a checksum.
void input_observe(Input *input, void (*observe)(void *observer, const void *data, size_t bytes), void *observer);

// Reads exactly `bytes`. `part` says what they are, for the message: "header".
void input_read(Input *input, void *destination, size_t bytes, const char *part);

// Returns how many it read: fewer than `bytes` only at the end.
size_t input_read_up_to(Input *input, void *destination, size_t bytes);

// Passes over `bytes`, which the caller knows to be there. An observer still sees them.
void input_skip(Input *input, int64_t bytes, const char *part);

// Lets input_map map a plain file.
void input_allow_mapping(Input *input);

// Passes over `bytes`, and returns a storage that maps them. It returns NULL, and stays where it is, if mapping is not
// allowed, if they are few, or if they do not start at a multiple of `alignment`.
struct Storage *input_map(Input *input, int64_t bytes, int alignment);

// Fails unless exactly `bytes` remain, which `content` describes. For gzip it may trust the size that the file records.
void input_require_rest(Input *input, int64_t bytes, const char *content);
void input_require_at_least(Input *input, int64_t bytes, const char *content);

// Fails if anything remains, or if the checksum of packed data is wrong.
void input_require_end(Input *input);

#endif
