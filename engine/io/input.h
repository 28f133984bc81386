// Reads a file from its start, whether it is plain or gzip. Every failure names the file and the cause.
//
// The pool owns an Input, and closes it. A size read from a file is a claim: check it with input_require_rest before
// allocating for it.
#ifndef DDP_IO_INPUT_H
#define DDP_IO_INPUT_H

#include <stddef.h>
#include <stdint.h>

typedef struct Input Input;

Input *input_open(const char *path);

// Reads exactly `bytes`. `part` says what they are, for the message: "header".
void input_read(Input *input, void *destination, size_t bytes, const char *part);

// Fails unless exactly `bytes` remain, which `content` describes. For gzip it may trust the size that the file records.
void input_require_rest(Input *input, int64_t bytes, const char *content);

// Fails if anything remains, or if a gzip checksum is wrong.
void input_require_end(Input *input);

#endif
