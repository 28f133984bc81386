// The Lua library, compiled into the executable and into the module for other LuaJITs.
#ifndef DDP_CLI_EMBEDDED_H
#define DDP_CLI_EMBEDDED_H

#include <lua.h>
#include <stddef.h>

typedef struct EmbeddedModule {
  const char *name;
  const char *bytecode;
  size_t size;
} EmbeddedModule;

// Ends with a NULL name.
extern const EmbeddedModule embedded_modules[];

// Lets `require` find each module.
void preload_library(lua_State *lua);

#endif
