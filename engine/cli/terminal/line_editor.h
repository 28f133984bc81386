// Reads the prompt's lines: with libedit on a terminal, and plainly elsewhere or where libedit is missing.
//
// libedit is loaded at the first use, so scripts do not pay for it. The terminal is changed only while a line is read.
#ifndef DDP_CLI_TERMINAL_LINE_EDITOR_H
#define DDP_CLI_TERMINAL_LINE_EDITOR_H

#include <stdbool.h>

typedef enum Reading {
  READING_LINE,
  READING_PASTED_LINE, // More of the same paste follows.
  READING_INTERRUPTED,
  READING_END,
} Reading;

// Answers Tab with the text to insert, and with `listing`, which is shown below the line. Either may be empty.
typedef struct Completer {
  const char *(*complete)(void *context, const char *line_before_cursor, int columns, const char **listing);
  void *context;
} Completer;

// Whether lines can be edited.
bool editor_open(void);

// `line` has no final newline, and lasts until the next call. An entry from the history may span lines.
Reading editor_read(const char *prompt, Completer completer, const char **line);

void editor_remember(const char *entry);

#endif
