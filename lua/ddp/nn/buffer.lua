local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local registry = require("ddp.nn.registry")

local check = checks("Buffer")

--- Buffer(data, sync = "check", persistent = true): state that is saved and moved with a module, but not trained.
--- Under nn.DDP all ranks must change it alike ("check"), unless they take rank 0's value ("broadcast") or the mean
--- ("mean"), or each keeps its own ("none"). One that is not persistent stays out of the state dict.
---@param ... any
---@return ddp.Tensor
local function Buffer(...)
  local data, sync, persistent = arguments.parse("Buffer", { "data", "sync", "persistent" }, ...)
  local buffer = check:tensor("data", data):detach()
  sync = check:choice("sync", sync, { "check", "broadcast", "mean", "none" }, "check")
  check:that("the dtype", buffer.dtype, sync ~= "mean" or buffer.dtype:find("float"), 'floating point for "mean"')
  registry.mark_buffer(buffer, { sync = sync, persistent = check:boolean("persistent", persistent, true) }, true)
  return buffer
end

return Buffer
