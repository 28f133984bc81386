#include "cli/check_monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "ddp.h"

// A name is sent in one write of this size, which a pipe never cuts.
enum { NAME_BYTES = 256, TICK_MILLISECONDS = 100, MILLISECONDS = 1000 };

typedef struct Monitor {
  pid_t rank_process;
  double timeout_seconds;
  char start[NAME_BYTES], after_timeout[NAME_BYTES]; // Worded before the fork, since the child may not call printf.
} Monitor;

static Monitor monitor;
static int names_pipe = -1;

static void report(const char *name, const char *end) {
  struct iovec parts[] = {
      {monitor.start, strlen(monitor.start)}, {(void *)name, strlen(name)}, {(void *)end, strlen(end)}};
  (void)!writev(STDERR_FILENO, parts, sizeof parts / sizeof *parts);
}

// It counts ticks rather than reading a clock, so that time for which the job is suspended does not count.
static _Noreturn void listen_for_names(int names) {
  sigset_t blocked;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGTSTP);
  sigprocmask(SIG_SETMASK, &blocked, NULL);
  char name[NAME_BYTES] = "";
  for (long ticks = 0; !name[0] || (double)ticks * TICK_MILLISECONDS < monitor.timeout_seconds * MILLISECONDS;) {
    if (poll(&(struct pollfd){.fd = names, .events = POLLIN}, 1, TICK_MILLISECONDS) <= 0) {
      ticks++;
    } else if (read(names, name, sizeof name) == sizeof name) {
      ticks = 0;
    } else {
      if (name[0]) {
        report(name, "\n");
      }
      _exit(0);
    }
  }
  report(name, monitor.after_timeout);
  kill(monitor.rank_process, SIGTERM);
  _exit(0);
}

static void start_monitor(lua_State *lua) {
  monitor.rank_process = getpid();
  (void)snprintf(monitor.start, sizeof monitor.start,
                 ddp_job_size() > 1 ? "ddp-lua: rank %d: the self-test ended in " : "ddp-lua: the self-test ended in ",
                 ddp_job_rank());
  (void)snprintf(monitor.after_timeout, sizeof monitor.after_timeout,
                 ", which had not finished after %g s; if it needs that long, raise --timeout\n",
                 monitor.timeout_seconds);
  int ends[2] = {-1, -1};
  pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) {
    luaL_error(lua, "the self-test cannot start its monitor: %s", strerror(errno));
  } else if (child == 0) {
    close(ends[1]);
    listen_for_names(ends[0]);
  }
  close(ends[0]);
  names_pipe = ends[1];
}

static int announce(lua_State *lua) {
  char name[NAME_BYTES] = "";
  (void)snprintf(name, sizeof name, "%s", luaL_optstring(lua, 1, ""));
  (void)!write(names_pipe, name, sizeof name);
  return 0;
}

static int open_module(lua_State *lua) {
  start_monitor(lua);
  lua_pushcfunction(lua, announce);
  return 1;
}

void preload_check_monitor(lua_State *lua, double timeout_seconds) {
  monitor.timeout_seconds = timeout_seconds;
  lua_getfield(lua, LUA_REGISTRYINDEX, "_PRELOAD");
  lua_pushcfunction(lua, open_module);
  lua_setfield(lua, -2, "ddp.tools.doctor.self_test.monitor");
  lua_pop(lua, 1);
}
