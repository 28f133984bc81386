// Reads a whole text file, plain or gzip, as UTF-8.
#ifndef DDP_IO_TEXT_TEXT_FILE_H
#define DDP_IO_TEXT_TEXT_FILE_H

#include <stddef.h>

// The pool owns the bytes. They hold no byte-order mark and no zero, but a zero follows them.
typedef struct Text {
  const char *start;
  const char *end;
} Text;

// `encoding` is a name that iconv knows, or NULL: then a byte-order mark decides, and without one it is UTF-8.
Text text_read(const char *path, const char *encoding);

#endif
