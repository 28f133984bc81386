// The Lua module ddp.tools.doctor.self_test.monitor, which names the check in which the self-test crashed or hung.
//
// It is one function, `monitor(name)`, which says what runs from now on, or with nil that nothing does. A small process
// of its own listens, so it can also speak after a kill, or when a library has called _exit. It ends a rank whose check
// lasts longer than the timeout.
#ifndef DDP_CLI_CHECK_MONITOR_H
#define DDP_CLI_CHECK_MONITOR_H

#include <lua.h>

void preload_check_monitor(lua_State *lua, double timeout_seconds);

#endif
