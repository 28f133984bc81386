--- Times how long a program takes to show its prompt on a pseudo-terminal.
local ddp = require("ddp")
local ffi = require("ffi")

ffi.cdef([[
  struct startup_window { unsigned short rows, columns, width, height; };
  struct startup_poll { int descriptor; short events, happened; };
  int startup_forkpty(int *terminal, char *, void *, struct startup_window *) __asm__("forkpty");
  int startup_execvp(const char *file, const char **words) __asm__("execvp");
  void startup_exit(int status) __asm__("_exit");
  int startup_poll(struct startup_poll *, unsigned long count, int milliseconds) __asm__("poll");
  long startup_read(int descriptor, char *bytes, size_t count) __asm__("read");
  int startup_close(int descriptor) __asm__("close");
  int startup_kill(int process, int signal) __asm__("kill");
  int startup_waitpid(int process, int *status, int options) __asm__("waitpid");
]])

---@type table<string, any>
local C = ffi.C

local POLLIN, SIGKILL, PATIENCE_MILLISECONDS, CHUNK = 1, 9, 120000, 4096

--- Reads until the output ends in "> ", whatever its colours.
---@param terminal integer
---@return boolean is_there false if the program ended, or fell silent, first
---@return string output
local function read_prompt(terminal)
  local output, bytes = "", ffi.new("char[?]", CHUNK)
  local waiting = ffi.new("struct startup_poll", terminal, POLLIN)
  while not output:gsub("\27%[[%d;?]*%a", ""):find("> $") do
    local count = C.startup_poll(waiting, 1, PATIENCE_MILLISECONDS) > 0 and C.startup_read(terminal, bytes, CHUNK) or 0
    if count <= 0 then
      return false, output
    end
    output = output .. ffi.string(bytes, count)
  end
  return true, output
end

--- Starts a program, and ends it once its prompt is there.
---@param words string[]
---@return number? milliseconds from just before the fork; nil if no prompt came
---@return string output
return function(words)
  local terminal, window = ffi.new("int[1]"), ffi.new("struct startup_window", 24, 80)
  local command = ffi.new("const char *[?]", #words + 1)
  for position, word in ipairs(words) do
    command[position - 1] = word
  end
  local started = ddp.time()
  local child = C.startup_forkpty(terminal, nil, nil, window)
  if child < 0 then
    return nil, "no pseudo-terminal could be opened"
  elseif child == 0 then
    C.startup_execvp(words[1], command)
    C.startup_exit(127)
  end
  local is_there, output = read_prompt(terminal[0])
  local seconds = ddp.time() - started
  C.startup_kill(child, SIGKILL)
  C.startup_waitpid(child, nil, 0)
  C.startup_close(terminal[0])
  return is_there and seconds * 1000 or nil, output
end
