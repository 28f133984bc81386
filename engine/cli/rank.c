#include "cli/rank.h"

#include <lauxlib.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/launch/core_binding.h"
#include "ddp.h"

// Each line leaves in one write, so the lines of several ranks do not tear each other.
static void buffer_whole_lines(void) {
  static char buffers[2][1 << 16];
  setvbuf(stdout, buffers[0], _IOLBF, sizeof buffers[0]);
  if (ddp_job_size() > 1) {
    setvbuf(stderr, buffers[1], _IOLBF, sizeof buffers[1]);
  }
}

void enter_job(int threads, const char *device, double timeout_seconds) {
  if (ddp_set_num_threads(threads ? threads : default_thread_count()) != DDP_OK ||
      ddp_job_start(device, timeout_seconds) != DDP_OK) {
    fail_job(ddp_last_error());
  }
  buffer_whole_lines();
  warn_of_idle_cores(threads);
}

void fail_job(const char *message) {
  fflush(stdout);
  if (ddp_job_size() > 1) {
    fprintf(stderr, "ddp-lua: rank %d: %s\n", ddp_job_rank(), message);
  } else {
    fprintf(stderr, "ddp-lua: %s\n", message);
  }
  ddp_job_abort(EXIT_FAILURE);
  _Exit(EXIT_FAILURE);
}

void leave_job(void) {
  // Another rank may yet fail and end this one while it waits for them.
  fflush(NULL);
  if (ddp_job_finish() != DDP_OK) {
    fail_job(ddp_last_error());
  }
}

// Other ranks that still wait for this one show the line. It is unknown after a tail call from the main chunk.
static void set_site_of_exit(lua_State *lua, const char *suffix) {
  lua_getglobal(lua, "require");
  lua_pushliteral(lua, "ddp.internal.errors");
  if (lua_pcall(lua, 1, 1, 0) == 0) {
    lua_getfield(lua, -1, "call_site");
    if (lua_pcall(lua, 0, 1, 0) == 0 && lua_isstring(lua, -1)) {
      ddp_set_site(lua_pushfstring(lua, "%s%s", lua_tostring(lua, -1), suffix));
    }
  }
}

static int exit_job(lua_State *lua) {
  int code = lua_isboolean(lua, 1) ? !lua_toboolean(lua, 1) : (int)luaL_optinteger(lua, 1, EXIT_SUCCESS);
  bool closes = lua_toboolean(lua, 2);
  set_site_of_exit(lua, code == EXIT_SUCCESS ? ", by os.exit" : "");
  if (code != EXIT_SUCCESS) {
    // The system keeps only the low byte, which must not turn a failure into a success.
    ddp_job_exit(code % 256 ? code & 255 : EXIT_FAILURE);
  }
  leave_job();
  if (closes) {
    lua_close(lua);
  }
  exit(EXIT_SUCCESS);
}

void replace_os_exit(lua_State *lua) {
  lua_getglobal(lua, "os");
  if (lua_istable(lua, -1)) {
    lua_pushcfunction(lua, exit_job);
    lua_setfield(lua, -2, "exit");
  }
  lua_pop(lua, 1);
}
