#include "cli/interpreter.h"

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <stdlib.h>

#include "cli/embedded.h"
#include "ddp.h"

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

static void leave_job(void) {
  // Another rank may yet fail and end this one while it waits for them.
  fflush(NULL);
  if (ddp_job_finish() != DDP_OK) {
    fail_job(ddp_last_error());
  }
}

// Other ranks that still wait for this one show the line. It is unknown after a tail call from the main chunk.
static void set_site_of_exit(lua_State *lua, const char *suffix) {
  lua_getglobal(lua, "require");
  lua_pushliteral(lua, "ddp.errors");
  if (lua_pcall(lua, 1, 1, 0) == 0) {
    lua_getfield(lua, -1, "site");
    if (lua_pcall(lua, 0, 1, 0) == 0 && lua_isstring(lua, -1)) {
      ddp_set_site(lua_pushfstring(lua, "%s%s", lua_tostring(lua, -1), suffix));
    }
  }
}

// Takes the place of os.exit.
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

// Bytecode is read only when a module is required, so the library's size costs no start-up time.
static int load_embedded_module(lua_State *lua) {
  const EmbeddedModule *module = &embedded_modules[lua_tointeger(lua, lua_upvalueindex(1))];
  if (luaL_loadbuffer(lua, module->bytecode, module->size, module->name) != 0) {
    return lua_error(lua);
  }
  lua_pushstring(lua, module->name);
  lua_call(lua, 1, 1);
  return 1;
}

static void preload_library(lua_State *lua) {
  lua_getglobal(lua, "package");
  lua_getfield(lua, -1, "preload");
  for (int i = 0; embedded_modules[i].name; i++) {
    lua_pushinteger(lua, i);
    lua_pushcclosure(lua, load_embedded_module, 1);
    lua_setfield(lua, -2, embedded_modules[i].name);
  }
  lua_pop(lua, 2);
}

static void push_list(lua_State *lua, const char *const *texts, int count, int first_index) {
  lua_newtable(lua);
  for (int i = 0; i < count; i++) {
    lua_pushstring(lua, texts[i]);
    lua_rawseti(lua, -2, first_index + i);
  }
}

static int run_protected(lua_State *lua) {
  const Options *options = lua_touserdata(lua, 1);
  luaL_openlibs(lua);
  preload_library(lua);
  lua_getglobal(lua, "os");
  lua_pushcfunction(lua, exit_job);
  lua_setfield(lua, -2, "exit");
  push_list(lua, (const char *const *)options->words, options->word_count, -options->script);
  lua_setglobal(lua, "arg");

  lua_getglobal(lua, "require");
  lua_pushliteral(lua, "ddp.cli");
  lua_call(lua, 1, 1);
  lua_getfield(lua, -1, "run");
  push_list(lua, options->chunks, options->chunk_count, 1);
  lua_pushstring(lua, script_name(options));
  lua_call(lua, 2, 0);
  return 0;
}

void run_user_code(const Options *options) {
  lua_State *lua = luaL_newstate();
  if (!lua) {
    fail_job("there is not enough memory to start LuaJIT");
  }
  if (lua_cpcall(lua, run_protected, (void *)options) != 0) {
    fail_job(lua_isstring(lua, -1) ? lua_tostring(lua, -1) : "an error without a message");
  }
  ddp_set_site(NULL);
  leave_job();
  lua_close(lua);
}
