--- A job's side of the protocol in turns.lua.
local dist = require("ddp").dist

local timed_job = {}

--- Calls `take_turn` at each signal, or once if the job was started by hand.
---@param take_turn fun()
function timed_job.take_turns(take_turn)
  local pipe = os.getenv("BENCH_TURNS")
  if not pipe then
    take_turn()
    return
  end
  local signals = assert(io.open(pipe))
  signals:setvbuf("no")
  dist.barrier()
  dist.print("ready " .. dist.world_size())
  io.flush()
  while signals:read(1) do
    take_turn()
  end
end

function timed_job.print_peak_memory()
  local status = assert(io.open("/proc/self/status"))
  print("peak_kilobytes " .. status:read("*a"):match("VmHWM:%s*(%d+)"))
  status:close()
end

return timed_job
