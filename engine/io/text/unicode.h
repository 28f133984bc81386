// UTF-8 text, through utf8proc. A byte that is no part of a character is passed on as it is.
#ifndef DDP_IO_TEXT_UNICODE_H
#define DDP_IO_TEXT_UNICODE_H

#include "core/object.h"

// How many bytes come before the first that is no part of a character.
size_t unicode_valid_bytes(const char *text, size_t bytes);

// The pool owns the result. The time is linear in the text's length, however many marks follow each other.
const char *unicode_convert(ddp_text_form form, const char *text, size_t bytes, size_t *result_bytes);

#endif
