// Perl-compatible regular expressions over UTF-8, through PCRE2.
#ifndef DDP_IO_TEXT_REGEX_H
#define DDP_IO_TEXT_REGEX_H

#include "core/object.h"

typedef struct ddp_regex Regex;

// The pool owns it.
Regex *regex_compile(const char *pattern);

// Cuts the text before and after each match, by setting `is_last` for the last byte of each piece. A byte that is no
// part of a UTF-8 character is matched as a control character: neither a letter, a number nor a space.
void regex_split(Regex *regex, const char *text, size_t bytes, bool *is_last);

#endif
