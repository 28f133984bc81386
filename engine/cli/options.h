// The command line. Options end at the script's name: what follows belongs to the script.
#ifndef DDP_CLI_OPTIONS_H
#define DDP_CLI_OPTIONS_H

#include <stdbool.h>
#include <stdio.h>

typedef struct Options {
  int ranks;   // 0 without -n.
  int threads; // 0 without --threads.
  bool opens_prompt;
  double timeout_seconds;
  const char *device;
  const char **chunks; // The code of each -e, in order.
  int chunk_count;
  char **words; // The whole command line.
  int word_count;
  int script; // The script's position in `words`, or 0.
} Options;

// Answers --help and --version, and refuses a wrong command line, by ending the process.
Options parse_options(int word_count, char **words);

// The script to run, "-" for standard input, or NULL where -e or the prompt is all there is.
const char *script_name(const Options *options);

void print_usage(FILE *stream);

// Ends the process with a message and the exit code of a wrong command line.
_Noreturn void exit_with_usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
