--- Runs on each rank before a case's script, and gives it the globals below. See spec/faults/cases.lua.
local ffi = require("ffi")
local system = require("system")

ffi.cdef("int getpid(void); int getppid(void); int kill(int, int); void abort(void); long clock(void);")

local SIGNALS = { HUP = 1, INT = 2, KILL = 9, USR1 = 10, TERM = 15, STOP = 19 }

local ddp = require("ddp")
local own_id = ffi.C.getpid()
print("process " .. own_id)
for line in io.lines("/proc/self/maps") do
  local path = line:match("/dev/shm/%S+")
  if path then
    print("segment " .. path)
  end
end

local function send(name, id)
  ffi.C.kill(id, SIGNALS[name])
end

local globals = { ddp = ddp, dist = ddp.dist, rank = ddp.dist.rank(), sleep = system.sleep, ffi = ffi, own_id = own_id }

--- The five seconds in which the job must end start now.
function globals.fault()
  print(("fault %.3f"):format(system.gettime()))
end

function globals.signal_self(name)
  send(name, own_id)
end

function globals.signal_mpirun(name)
  send(name, ffi.C.getppid())
end

--- Signals the process that the user started with -n.
function globals.signal_launcher(name)
  send(name, tonumber(os.getenv("DDP_SUPERVISOR_PID")))
end

function globals.await_stop(id)
  while not require("pl.utils").readfile("/proc/" .. id .. "/stat"):find(") T ", 1, true) do
    system.sleep(0.02)
  end
end

for name, value in pairs(globals) do
  rawset(_G, name, value)
end
