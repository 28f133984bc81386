#include "cli/embedded.h"

#include <lauxlib.h>

#include "cli/minor_gc.h"
#include "cli/script_line.h"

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

void preload_library(lua_State *lua) {
  lua_getglobal(lua, "package");
  lua_getfield(lua, -1, "preload");
  for (int i = 0; embedded_modules[i].name; i++) {
    lua_pushinteger(lua, i);
    lua_pushcclosure(lua, load_embedded_module, 1);
    lua_setfield(lua, -2, embedded_modules[i].name);
  }
  lua_pushcfunction(lua, open_minor_gc_module);
  lua_setfield(lua, -2, "ddp.internal.minor_gc");
  lua_pushcfunction(lua, open_script_line_module);
  lua_setfield(lua, -2, "ddp.internal.script_line");
  lua_pop(lua, 2);
}
