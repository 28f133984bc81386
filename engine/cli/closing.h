// A way for C code to learn that a Lua state is being closed.
#ifndef DDP_CLI_CLOSING_H
#define DDP_CLI_CLOSING_H

#include <lauxlib.h>

// `function` is the finalizer of a value that the registry keeps.
static inline void call_when_closing(lua_State *lua, lua_CFunction function) {
  lua_newuserdata(lua, 1);
  lua_newtable(lua);
  lua_pushcfunction(lua, function);
  lua_setfield(lua, -2, "__gc");
  lua_setmetatable(lua, -2);
  luaL_ref(lua, LUA_REGISTRYINDEX);
}

#endif
