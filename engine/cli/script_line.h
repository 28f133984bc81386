// The Lua module ddp.internal.script_line. It is in C because each collective asks, and debug.getinfo makes a table for
// every frame.
#ifndef DDP_CLI_SCRIPT_LINE_H
#define DDP_CLI_SCRIPT_LINE_H

#include <lua.h>

// The module is a function of the prefix that the library's chunk names share. That returns a function which gives the
// innermost running line outside the library, such as "train.lua:31", or nil.
int open_script_line_module(lua_State *lua);

#endif
