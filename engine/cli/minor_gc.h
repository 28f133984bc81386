// The Lua module ddp.internal.minor_gc: finds which new objects are dead, in a time that does not depend on the old.
//
// LuaJIT has no generations, but its incremental collector has write barriers. So it is held at the end of its marking
// phase: what it has marked is old, and the barriers list each old table that is written to. A minor collection lets
// it finish marking, from those tables and the stacks, and clear the weak tables. Then the marks and lists are put
// back as they were. Nothing is swept: a cleared weak reference is the whole result.
//
// Between calls, the collector is in a state that it could have reached by itself, and it goes on from there when the
// heap has grown, or at collectgarbage(). The next call then marks the whole heap once.
#ifndef DDP_CLI_MINOR_GC_H
#define DDP_CLI_MINOR_GC_H

#include <lua.h>

int open_minor_gc_module(lua_State *lua);

#endif
