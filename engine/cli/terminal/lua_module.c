#include "cli/terminal/lua_module.h"

#include <errno.h>
#include <lauxlib.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/closing.h"
#include "cli/terminal/line_editor.h"
#include "cli/terminal/terminal_proxy.h"
#include "ddp.h"

static lua_State *interruptible;
static pthread_t main_thread;
static char library_prefix[256];
static bool may_raise;

static void raise_outside_library(lua_State *lua, lua_Debug *frame) {
  if (may_raise && lua_getinfo(lua, "Sl", frame) && frame->currentline > 0 &&
      strncmp(frame->source, library_prefix, strlen(library_prefix)) != 0) {
    lua_pushfstring(lua, "%s:%d: interrupted", frame->short_src, frame->currentline);
    lua_error(lua);
  }
}

static void on_interrupt(int signal_number) {
  static const char NOTE[] = "\nddp-lua: waiting for the call under way to return; Ctrl-\\ ends the session\n";
  static int presses;
  int saved_errno = errno;
  if (!pthread_equal(pthread_self(), main_thread)) {
    pthread_kill(main_thread, signal_number);
  } else {
    presses = ddp_interrupt_is_pending() ? presses + 1 : 1;
    if (presses == 3 && ddp_job_local_rank() == 0) {
      (void)!write(STDERR_FILENO, NOTE, sizeof NOTE - 1);
    }
    ddp_interrupt_set(true);
    lua_sethook(interruptible, raise_outside_library, LUA_MASKCOUNT, 1);
  }
  errno = saved_errno;
}

// The state must not be touched once it is closed.
static int stop_catching(lua_State *lua) {
  (void)lua;
  (void)signal(SIGINT, SIG_IGN);
  return 0;
}

// catch_interrupts(how the library's chunk names start), on the main coroutine.
static int catch_interrupts(lua_State *lua) {
  (void)snprintf(library_prefix, sizeof library_prefix, "%s", luaL_checkstring(lua, 1));
  interruptible = lua;
  main_thread = pthread_self();
  call_when_closing(lua, stop_catching);
  // Without SA_RESTART, so that it also ends io.read.
  sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
  return 0;
}

static int allow_interrupts(lua_State *lua) {
  may_raise = lua_toboolean(lua, 1);
  return 0;
}

// Returns whether there was one.
static int clear_interrupt(lua_State *lua) {
  sigset_t blocked, usual;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGINT);
  pthread_sigmask(SIG_BLOCK, &blocked, &usual);
  bool was_pending = ddp_interrupt_is_pending();
  ddp_interrupt_set(false);
  if (lua_gethook(lua) == raise_outside_library) {
    lua_sethook(lua, NULL, 0, 0);
  }
  pthread_sigmask(SIG_SETMASK, &usual, NULL);
  lua_pushboolean(lua, was_pending);
  return 1;
}

// The two texts stay on the stack until the next Tab.
static const char *complete(void *context, const char *line_before_cursor, int columns, const char **listing) {
  lua_State *lua = context;
  lua_settop(lua, 2);
  lua_pushvalue(lua, 2);
  lua_pushstring(lua, line_before_cursor);
  lua_pushinteger(lua, columns);
  bool has_answer = lua_pcall(lua, 2, 2, 0) == 0 && lua_isstring(lua, -2) && lua_isstring(lua, -1);
  *listing = has_answer ? lua_tostring(lua, -1) : "";
  return has_answer ? lua_tostring(lua, -2) : "";
}

// read(prompt, complete) returns what was read, by name, and the line if there is one.
static int read_line(lua_State *lua) {
  static const char *const names[] = {[READING_LINE] = "line",
                                      [READING_PASTED_LINE] = "pasted",
                                      [READING_INTERRUPTED] = "interrupted",
                                      [READING_END] = "end"};
  const char *line = NULL;
  lua_pushstring(lua, names[editor_read(luaL_checkstring(lua, 1), (Completer){complete, lua}, &line)]);
  lua_pushstring(lua, line);
  return 2;
}

static int open_editor(lua_State *lua) {
  lua_pushboolean(lua, editor_open());
  return 1;
}

static int remember(lua_State *lua) {
  editor_remember(luaL_checkstring(lua, 1));
  return 0;
}

int open_terminal_module(lua_State *lua) {
  static const luaL_Reg functions[] = {{"catch_interrupts", catch_interrupts},
                                       {"allow_interrupts", allow_interrupts},
                                       {"clear_interrupt", clear_interrupt},
                                       {"open_editor", open_editor},
                                       {"read", read_line},
                                       {"remember", remember},
                                       {NULL, NULL}};
  lua_newtable(lua);
  luaL_register(lua, NULL, functions);
  lua_pushboolean(lua, ddp_job_size() > 1 && !has_terminal_proxy());
  lua_setfield(lua, -2, "is_relayed");
  lua_pushboolean(lua, isatty(STDIN_FILENO));
  lua_setfield(lua, -2, "is_interactive");
  return 1;
}
