// What `require("ddp")` runs in a LuaJIT other than ddp-lua's: it makes that process a rank.
//
// The program around it is not ours, and tells how its script ended only through its exit code. So the rank leaves the
// job, or ends all of it, while the process exits.
#include <dlfcn.h>
#include <lauxlib.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/closing.h"
#include "cli/embedded.h"
#include "cli/launch/launcher_environment.h"
#include "cli/rank.h"
#include "ddp.h"
#include "generated/module_list.h"

static pid_t rank_process; // 0 until the job has started.
static bool is_exiting;

static void end_rank(int exit_code, void *unused) {
  (void)unused;
  // A forked child inherits this handler, but is no rank.
  if (is_exiting || getpid() != rank_process) {
    return;
  }
  is_exiting = true;
  ddp_job_set_solo(false);
  ddp_set_site(NULL);
  if (exit_code == EXIT_SUCCESS) {
    leave_job();
  } else if (ddp_job_size() > 1) {
    fprintf(stderr, "ddp-lua: rank %d: the script failed, with exit code %d\n", ddp_job_rank(), exit_code);
    ddp_job_abort(exit_code % 256 ? exit_code & 255 : EXIT_FAILURE);
  }
}

// Exit handlers run newest first, and this one must precede those of libraries that the script has loaded, like CUDA.
static int note_closing(lua_State *lua) {
  (void)lua;
  on_exit(end_rank, NULL);
  return 0;
}

// LuaJIT loads modules privately, but the FFI looks for the engine among the global symbols, as Open MPI's plug-ins
// may for MPI.
static void publish_symbols(lua_State *lua) {
  Dl_info own;
  if (!dladdr(&rank_process, &own) || !dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL)) {
    luaL_error(lua, "ddp cannot make its engine visible to the FFI: %s", dlerror());
  }
}

static const char *setting(const char *name) {
  const char *text = getenv(name);
  return text && *text ? text : NULL;
}

static double timeout_setting(lua_State *lua) {
  const char *text = setting("DDP_TIMEOUT");
  char *end = NULL;
  double seconds = text ? strtod(text, &end) : DEFAULT_TIMEOUT_SECONDS;
  if (text && (*end || !isfinite(seconds) || seconds <= 0)) {
    luaL_error(lua, "DDP_TIMEOUT must be a positive number of seconds, not \"%s\"", text);
  }
  return seconds;
}

static const char *device_setting(lua_State *lua) {
  const char *text = setting("DDP_DEVICE");
  if (text && strcmp(text, "cpu") != 0 && strcmp(text, "cuda") != 0) {
    luaL_error(lua, "DDP_DEVICE must be cpu or cuda, not \"%s\"", text);
  }
  return text;
}

// The library is bytecode, which plain Lua 5.1 cannot read, nor a LuaJIT of another kind than the one that wrote it.
static void require_readable_library(lua_State *lua) {
  const EmbeddedModule *module = &embedded_modules[0];
  if (luaL_loadbuffer(lua, module->bytecode, module->size, module->name) != 0) {
    luaL_error(lua, "ddp needs the LuaJIT that it was built with; run the script with that one, or with ddp-lua (%s)",
               lua_tostring(lua, -1));
  }
  lua_pop(lua, 1);
}

static void become_rank(lua_State *lua) {
  require_readable_library(lua);
  if (rank_process) {
    luaL_error(lua, "ddp is already loaded in this process, and can serve only one Lua state");
  }
  double timeout_seconds = timeout_setting(lua);
  const char *device = device_setting(lua);
  publish_symbols(lua);
  preload_library(lua);
  replace_os_exit(lua);
  call_when_closing(lua, note_closing);

  ddp_request_listen();
  claim_launcher_environment();
  (void)fflush(NULL); // The streams are about to get other buffers.
  enter_job(0, device, timeout_seconds);
  rank_process = getpid();
  on_exit(end_rank, NULL);
}

// Only the first module comes this way: `require` finds the later ones preloaded.
static int open_module(lua_State *lua) {
  const char *name = luaL_checkstring(lua, 1);
  become_rank(lua);
  lua_getglobal(lua, "package");
  lua_getfield(lua, -1, "preload");
  lua_getfield(lua, -1, name);
  if (lua_isnil(lua, -1)) {
    return luaL_error(lua, "ddp has no module '%s'", name);
  }
  lua_pushvalue(lua, 1);
  lua_call(lua, 1, 1);
  return 1;
}

#define ENTRY(name) \
  __attribute__((visibility("default"))) int luaopen_##name(lua_State *lua) { return open_module(lua); }
MODULE_LIST(ENTRY)
