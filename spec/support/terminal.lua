--- Runs ddp-lua on a real pseudo-terminal, and types at it.
local ffi = require("ffi")
local process = require("spec.support.process")
local support = require("spec.support")
local system = require("system")

ffi.cdef([[
  struct terminal_poll { int descriptor; short events, found; };
  struct terminal_modes { unsigned input, output, control, lines; char rest[64]; };
  int terminal_open(int *, int *, char *, void *, const unsigned short *) __asm__("openpty");
  int terminal_poll(struct terminal_poll *, unsigned long, int) __asm__("poll");
  long terminal_read(int, char *, size_t) __asm__("read");
  long terminal_write(int, const char *, size_t) __asm__("write");
  int terminal_close(int) __asm__("close");
  int terminal_control(int, int, ...) __asm__("fcntl");
  int terminal_modes(int, struct terminal_modes *) __asm__("tcgetattr");
  int terminal_kill(int, int) __asm__("kill");
]])

local C = ffi.C
local PATIENCE_SECONDS, POLLIN, F_SETFD, FD_CLOEXEC, SIGKILL = 30, 1, 2, 1, 9

local Terminal = {}
Terminal.__index = Terminal

local function take_output(self)
  local source = ffi.new("struct terminal_poll", self.master, POLLIN)
  if C.terminal_poll(source, 1, 100) == 1 then
    local bytes = ffi.new("char[65536]")
    local text = ffi.string(bytes, math.max(0, tonumber(C.terminal_read(self.master, bytes, 65536))))
    self.unread = (self.unread .. text):gsub("\r", ""):gsub("\27%[[%d;?]*[%a@]", "")
  end
end

--- Waits for a plain text, and returns all that came before it.
function Terminal:expect(text)
  local deadline = system.gettime() + PATIENCE_SECONDS
  while not self.unread:find(text, 1, true) do
    assert(system.gettime() < deadline, ("expected %q, but the terminal shows:\n%s"):format(text, self.unread))
    take_output(self)
  end
  local first, last = self.unread:find(text, 1, true)
  local before = self.unread:sub(1, first - 1)
  self.unread = self.unread:sub(last + 1)
  return before
end

function Terminal:type(keys)
  assert(C.terminal_write(self.master, keys, #keys) == #keys)
end

--- Waits for the next prompt, and returns the lines before it but the first, which is the echo.
function Terminal:answer()
  return self:expect("\n> "):match("\n(.*)") or ""
end

function Terminal:enter(line)
  self:type(line .. "\r")
  return self:answer()
end

--- Enters a line, presses Ctrl-C once it has printed "running", and returns the answer.
--- With `once_asleep`, it also waits until the line has blocked, as in a read.
function Terminal:interrupt(line, once_asleep)
  self:type(line .. "\r")
  self:expect("\nrunning\n")
  local deadline = system.gettime() + 30
  while once_asleep and not require("pl.utils").readfile(("/proc/%d/stat"):format(self.id)):find("%) S ") do
    assert(system.gettime() < deadline, "the line never blocked")
    system.sleep(0.001)
  end
  self:type("\3")
  return self:answer()
end

--- Pastes as a terminal does that marks its pastes.
function Terminal:paste(text)
  self:type("\27[200~" .. text:gsub("\n", "\r") .. "\27[201~")
end

function Terminal:modes()
  local modes = ffi.new("struct terminal_modes")
  assert(C.terminal_modes(self.slave, modes) == 0)
  return { modes.input, modes.output, modes.lines }
end

function Terminal:signal(number)
  C.terminal_kill(self.id, number)
end

--- Waits for ddp-lua to end, and returns its exit code.
function Terminal:wait()
  self:expect("ended with ")
  self.has_ended = true
  return tonumber(self:expect("\n"))
end

function Terminal:close()
  if not self.has_ended then
    self:signal(SIGKILL)
  end
  C.terminal_close(self.master)
  C.terminal_close(self.slave)
  self.finish()
end

-- The shell outlasts ddp-lua, so that the terminal can still be examined, and ends when that is closed.
local SHELL = [[exec <"$0" >"$0" 2>&1; trap : INT QUIT; sh -c 'echo "process $$"; exec "$@"' - "$@"
  echo "ended with $?"; read -r _]]

--- Starts ddp-lua in `folder`, which also gets its history.
---@param folder string
---@param words string[]
return function(folder, words)
  local master, slave, name = ffi.new("int[1]"), ffi.new("int[1]"), ffi.new("char[256]")
  assert(C.terminal_open(master, slave, name, nil, ffi.new("unsigned short[4]", 50, 500)) == 0)
  C.terminal_control(master[0], F_SETFD, ffi.new("int", FD_CLOEXEC))
  C.terminal_control(slave[0], F_SETFD, ffi.new("int", FD_CLOEXEC))
  local self = setmetatable({ master = master[0], slave = slave[0], unread = "" }, Terminal)
  self.first_modes = self:modes()
  local executable = require("pl.path").abspath(support.executable)
  local command = { "env", "-C", folder, "--default-signal", "setsid", "-w", "sh", "-c", SHELL, ffi.string(name) }
  for _, word in ipairs({ executable, "--device", "cpu", unpack(words) }) do
    command[#command + 1] = word
  end
  local env = { TERM = "xterm", XDG_STATE_HOME = folder, HOME = folder, LC_ALL = "C", EDITRC = false }
  env.LSAN_OPTIONS = words[1] == "-n" and "detect_leaks=0" or nil
  self.finish = process.start_command(command, { env = env, timeout = 300 })
  self:expect("process ")
  self.id = tonumber(self:expect("\n"))
  self.greeting = self:expect("\n> ")
  return self
end
