#include "cli/script_line.h"

#include <lauxlib.h>
#include <string.h>

static int find_script_line(lua_State *lua) {
  size_t length = 0;
  const char *library = lua_tolstring(lua, lua_upvalueindex(1), &length);
  lua_Debug frame;
  for (int level = 1; lua_getstack(lua, level, &frame); level++) {
    if (lua_getinfo(lua, "S", &frame) && strncmp(frame.source, library, length) != 0 && lua_getinfo(lua, "l", &frame) &&
        frame.currentline > 0) {
      lua_pushfstring(lua, "%s:%d", frame.short_src, frame.currentline);
      return 1;
    }
  }
  lua_pushnil(lua);
  return 1;
}

static int make_finder(lua_State *lua) {
  luaL_checkstring(lua, 1);
  lua_settop(lua, 1);
  lua_pushcclosure(lua, find_script_line, 1);
  return 1;
}

int open_script_line_module(lua_State *lua) {
  lua_pushcfunction(lua, make_finder);
  return 1;
}
