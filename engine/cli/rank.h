// How a process enters and leaves its job, be it ddp-lua or another LuaJIT that loaded the library.
#ifndef DDP_CLI_RANK_H
#define DDP_CLI_RANK_H

#include <lua.h>

enum { DEFAULT_TIMEOUT_SECONDS = 600 };

// With 0 threads, the rank takes its share of the cores. A failure ends the job.
void enter_job(int threads, const char *device, double timeout_seconds);

// Tells the others that the script has ended, and waits for them. A failure ends the job.
void leave_job(void);

// Prints the message under this rank's name and ends every rank.
_Noreturn void fail_job(const char *message);

// Makes os.exit leave the job, or end all of it if the code is not 0.
void replace_os_exit(lua_State *lua);

#endif
