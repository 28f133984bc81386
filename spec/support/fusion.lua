--- Runs code with fusion off, or with every result deferred however small it is.
local ddp = require("ddp")
local operators = require("ddp.internal.operators")

local fusion = {}

--- Whether the specs' device has fusion kernels, which shows in a large result that takes no memory.
---@return boolean
function fusion.is_available()
  local x = ddp.ones(2 ^ 20)
  local before = ddp.memory_stats(x.device).allocations
  local _ = x * x
  return ddp.memory_stats(x.device).allocations == before
end

---@param is_enabled boolean
---@param least_elements integer
---@param action function
---@param ... any
local function run(is_enabled, least_elements, action, ...)
  operators.set_fusion(is_enabled, least_elements)
  local outcome = { xpcall(action, debug.traceback, ...) }
  operators.set_fusion(true, 0)
  assert(outcome[1], outcome[2])
  return unpack(outcome, 2)
end

---@param action function
---@param ... any
function fusion.of_everything(action, ...)
  return run(true, 1, action, ...)
end

--- Sums take the kernel that they have under `of_everything`, so even they must have the same bits.
---@param action function
---@param ... any
function fusion.of_nothing(action, ...)
  return run(false, 1, action, ...)
end

--- No program runs at all: each operator has its own kernel.
---@param action function
---@param ... any
function fusion.without_programs(action, ...)
  return run(false, 2 ^ 50, action, ...)
end

return fusion
