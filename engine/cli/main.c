#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cores.h"
#include "cli/inheritance.h"
#include "cli/interpreter.h"
#include "cli/launcher.h"
#include "cli/options.h"
#include "ddp.h"

#define STANDARD_INPUT_ADVICE "only rank 0 could read a script from standard input; name a file, or use -e"

// Each line leaves in one write, so the lines of several ranks do not tear each other.
static void buffer_whole_lines(void) {
  static char buffers[2][1 << 16];
  setvbuf(stdout, buffers[0], _IOLBF, sizeof buffers[0]);
  if (ddp_job_size() > 1) {
    setvbuf(stderr, buffers[1], _IOLBF, sizeof buffers[1]);
  }
}

int main(int word_count, char **words) {
  ddp_request_listen();
  take_or_disown_place_in_job();
  bool launched = unwrap_command_line(&word_count, &words);
  Options options = parse_options(word_count, words);
  const char *script = script_name(&options);
  bool reads_standard_input = script && strcmp(script, "-") == 0;
  if (reads_standard_input && !options.script && isatty(STDIN_FILENO)) {
    print_usage(stderr);
    refuse("name a script, or use -e");
  }
  if (reads_standard_input && options.ranks > 1) {
    refuse(STANDARD_INPUT_ADVICE);
  }
  if (launched) {
    bind_to_share_of_cores();
  } else if (options.ranks) {
    launch_ranks(&options);
  }

  if (ddp_set_num_threads(options.threads ? options.threads : default_thread_count()) != DDP_OK ||
      ddp_job_start(options.device, options.timeout_seconds) != DDP_OK) {
    fail_job(ddp_last_error());
  }
  buffer_whole_lines();
  warn_of_idle_cores(options.threads);
  if (reads_standard_input && ddp_job_size() > 1) {
    fail_job(STANDARD_INPUT_ADVICE);
  }
  run_user_code(&options);
  free((void *)options.chunks);
  return EXIT_SUCCESS;
}
