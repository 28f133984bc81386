// The Lua module ddp.tools.repl.terminal: the line editor, and Ctrl-C.
//
// Ctrl-C raises an error at the next instruction that is not the library's, and again at each one after it until the
// prompt clears it. So pcall cannot swallow it, and the library's clean-up code always runs to its end.
#ifndef DDP_CLI_TERMINAL_LUA_MODULE_H
#define DDP_CLI_TERMINAL_LUA_MODULE_H

#include <lua.h>

int open_terminal_module(lua_State *lua);

#endif
