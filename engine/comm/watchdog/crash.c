#include "comm/watchdog/crash.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "comm/call_history.h"
#include "comm/launcher.h"
#include "comm/watchdog/watchdog.h"

enum { CRASH_COUNT = 5, STACK_BYTES = 1 << 16, SIGNAL_EXIT_BASE = 128, ABORT_SECONDS = 2 };

static const struct {
  int signal_number;
  const char *text;
} CRASHES[CRASH_COUNT] = {{SIGSEGV, "SIGSEGV (a bad memory access)"},
                          {SIGBUS, "SIGBUS (a mapped file was cut short, or /dev/shm is full)"},
                          {SIGABRT, "SIGABRT (abort)"},
                          {SIGFPE, "SIGFPE (an arithmetic fault)"},
                          {SIGILL, "SIGILL (an illegal instruction)"}};

static char message_start[64];
static bool ends_by_abort;

static void append(char *line, size_t size, const char *text) {
  size_t length = strlen(line), kept = strnlen(text, size - length - 1);
  memcpy(line + length, text, kept);
  line[length + kept] = '\0';
}

// Lua's own stack cannot be trusted here: compiled code does not keep it up to date.
static void report(int signal_number) {
  char line[512] = "";
  append(line, sizeof line, message_start);
  for (int i = 0; i < CRASH_COUNT; i++) {
    append(line, sizeof line, CRASHES[i].signal_number == signal_number ? CRASHES[i].text : "");
  }
  const char *site = current_call_site() ? current_call_site() : call_history_last_site();
  if (site) {
    append(line, sizeof line, current_call_site() ? " in the call at " : " after the collective at ");
    append(line, sizeof line, site);
  }
  append(line, sizeof line, "\n");
  (void)!write(STDERR_FILENO, line, strlen(line));
}

static void on_crash(int signal_number) {
  report(signal_number);
  if (ends_by_abort) {
    watchdog_abort_after_crash(SIGNAL_EXIT_BASE + signal_number);
    sleep(ABORT_SECONDS);
  }
  (void)raise(signal_number);
}

// Output breaks when the launcher is killed. The watchdog then needs a moment to remove the job's files.
static void on_broken_pipe(int signal_number) {
  sleep(1);
  (void)raise(signal_number);
}

// UCX, which Open MPI 5 may be linked with, takes the signals of a crash as it is loaded. Its report names no rank.
static bool is_handler_of_ucx(const struct sigaction *action) {
  Dl_info library;
  return dladdr(*(void *const *)&action->sa_handler, &library) && strstr(library.dli_fname, "/libucs.");
}

static void install_if_unhandled(int signal_number, void (*handler)(int)) {
  struct sigaction before, action = {.sa_handler = handler, .sa_flags = SA_ONSTACK | SA_RESETHAND};
  if (sigaction(signal_number, NULL, &before) == 0 && (before.sa_handler == SIG_DFL || is_handler_of_ucx(&before))) {
    sigaction(signal_number, &action, NULL);
  }
}

void crash_handlers_install(bool has_peers) {
  (void)snprintf(message_start, sizeof message_start,
                 has_peers ? "ddp-lua: rank %d: crashed with " : "ddp-lua: crashed with ", launched_rank());
  // Dying of the signal makes the launcher print its banners, and is worth that only for a core dump.
  struct rlimit core;
  ends_by_abort = has_peers && getrlimit(RLIMIT_CORE, &core) == 0 && core.rlim_cur == 0;

  static char stack[STACK_BYTES]; // The crash may be an overflow of the usual one.
  stack_t existing;
  if (sigaltstack(NULL, &existing) == 0 && existing.ss_flags == SS_DISABLE) {
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
  }
  for (int i = 0; i < CRASH_COUNT; i++) {
    install_if_unhandled(CRASHES[i].signal_number, on_crash);
  }
  if (has_peers) {
    install_if_unhandled(SIGPIPE, on_broken_pipe);
  }
}
