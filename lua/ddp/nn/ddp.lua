--- The data-parallel wrapper.
---
--- Wrapping gives every rank rank 0's parameters and buffers. From then on gradient sync belongs to the parameters
--- and to backward, whichever way the model is entered. So the wrapper only stands in for its module: calls, methods
--- and fields are the module's, and names gain no prefix.
local arguments = require("ddp.arguments")
local checks = require("ddp.checks")
local errors = require("ddp.errors")
local registry = require("ddp.nn.registry")
local replicate = require("ddp.dist.replicate")

local DEFAULT_BUCKET_MB = 25
local LARGEST_BUCKET_MB = 2 ^ 20

local check = checks("nn.DDP")

---@class ddp.nn.DDP: ddp.nn.Module
---@field module ddp.nn.Module

---@param module ddp.nn.Module
---@return ddp.nn.DDP
local function stand_in_for(module)
  return setmetatable({}, {
    __index = function(_, key)
      if key == "module" then
        return module
      end
      return module[key]
    end,
    __newindex = function(_, key, value)
      if key == "module" then
        errors.raise("nn.DDP: the wrapped module cannot be replaced; wrap the new one")
      end
      module[key] = value
    end,
    __call = function(_, ...)
      return module(...)
    end,
    __tostring = function()
      return ("DDP(\n  (module): %s\n)"):format((tostring(module):gsub("\n", "\n  ")))
    end,
  })
end

--- DDP(module, bucket_cap_mb = 25): all ranks call it, with the same model. Small gradients travel together, in
--- buckets of up to `bucket_cap_mb`.
---@param module ddp.nn.Module
---@param ... any
---@return ddp.nn.DDP
return function(module, ...)
  local record = registry.record_of(module)
  check:that("module", module, record, "a module")
  ---@cast record ddp.nn.Record
  local megabytes = arguments.parse("nn.DDP", { "bucket_cap_mb" }, ...)
  megabytes = check:number("bucket_cap_mb", megabytes, 0, LARGEST_BUCKET_MB, DEFAULT_BUCKET_MB)
  replicate(record.module, math.floor(megabytes * 2 ^ 20))
  return stand_in_for(record.module)
end
