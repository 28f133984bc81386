// Perl-compatible regular expressions over UTF-8, through PCRE2.
#ifndef DDP_IO_TEXT_REGEX_H
#define DDP_IO_TEXT_REGEX_H

#include "core/object.h"

typedef struct ddp_regex Regex;

// The pool owns it.
Regex *regex_compile(const char *pattern);

// Finds all matches, none overlapping; an empty one does not count where another has just ended. A byte that is no part
// of a UTF-8 character is matched as a control character. The spans last until the next call.
const ddp_span *regex_find_all(Regex *regex, const char *text, size_t bytes, int32_t *count);

#endif
