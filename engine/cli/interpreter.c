#include "cli/interpreter.h"

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>

#include "cli/check_monitor.h"
#include "cli/embedded.h"
#include "cli/rank.h"
#include "cli/terminal/lua_module.h"
#include "ddp.h"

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
  lua_getfield(lua, LUA_REGISTRYINDEX, "_PRELOAD");
  lua_pushcfunction(lua, open_terminal_module);
  lua_setfield(lua, -2, "ddp.tools.repl.terminal");
  preload_check_monitor(lua, options->timeout_seconds);
  replace_os_exit(lua);
  push_list(lua, (const char *const *)options->words, options->word_count, -options->script);
  lua_setglobal(lua, "arg");

  lua_getglobal(lua, "require");
  lua_pushliteral(lua, "ddp.tools.cli");
  lua_call(lua, 1, 1);
  lua_getfield(lua, -1, "run");
  push_list(lua, options->chunks, options->chunk_count, 1);
  lua_pushstring(lua, script_name(options));
  lua_pushboolean(lua, options->opens_prompt);
  lua_call(lua, 3, 0);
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
