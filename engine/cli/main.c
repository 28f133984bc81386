#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/interpreter.h"
#include "cli/launch/core_binding.h"
#include "cli/launch/launcher.h"
#include "cli/launch/launcher_environment.h"
#include "cli/launch/rank_registry.h"
#include "cli/options.h"
#include "cli/rank.h"
#include "cli/terminal/terminal_proxy.h"
#include "ddp.h"

#define STANDARD_INPUT_ADVICE "only rank 0 could read a script from standard input; name a file, or use -e"

static struct sigaction inherited_hangup;

// Runs before the libraries' constructors. Those take milliseconds in which SIGUSR1 would be fatal, and UCX's takes
// over SIGHUP, whether or not nohup had it ignored.
static void before_libraries(void) {
  ddp_request_listen();
  sigaction(SIGHUP, NULL, &inherited_hangup);
}
__attribute__((used, section(".preinit_array"))) static void (*const first_call)(void) = before_libraries;

int main(int word_count, char **words) {
  sigaction(SIGHUP, &inherited_hangup, NULL);
  claim_launcher_environment();
  bool launched = unwrap_command_line(&word_count, &words);
  Options options = parse_options(word_count, words);
  if (launched) {
    register_with_supervisor();
  }
  options.opens_prompt |= !options.script && script_name(&options) && (isatty(STDIN_FILENO) || has_terminal_proxy());
  const char *script = script_name(&options);
  bool reads_standard_input = script && strcmp(script, "-") == 0;
  if (reads_standard_input && options.ranks > 1) {
    exit_with_usage_error(STANDARD_INPUT_ADVICE);
  }
  if (launched) {
    bind_to_share_of_cores();
  } else if (options.ranks) {
    launch_ranks(&options);
  }

  enter_job(options.threads, options.device, options.timeout_seconds);
  if (reads_standard_input && ddp_job_size() > 1) {
    fail_job(STANDARD_INPUT_ADVICE);
  }
  run_user_code(&options);
  free((void *)options.chunks);
  return EXIT_SUCCESS;
}
