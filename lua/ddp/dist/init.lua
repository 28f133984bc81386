--- Ranks, and what they do together. Nothing needs initialising, and without a launcher the world is one rank.
--- Every rank must call the same collectives in the same order; if they do not, all of them raise.
local arguments = require("ddp.arguments")
local checks = require("ddp.checks")
local errors = require("ddp.errors")
local ffi = require("ffi")
local native = require("ddp.native")
local operators = require("ddp.operators")
local plain = require("ddp.dist.plain")

local C = native.C

---@class ddp.dist
local dist = {}

--- This process's number, from 0.
---@return integer
function dist.rank()
  return C.ddp_job_rank()
end

---@return integer
function dist.world_size()
  return C.ddp_job_size()
end

--- This process's number among those on its host, from 0.
---@return integer
function dist.local_rank()
  return C.ddp_job_local_rank()
end

--- This rank's GPU if the host has any, otherwise "cpu"; or what --device asks for.
---@return string
function dist.device()
  local name = ffi.new("const char *[1]")
  native.check(C.ddp_job_device(name))
  return ffi.string(name[0])
end

--- Prints on rank 0 alone.
---@param ... any
function dist.print(...)
  if C.ddp_job_rank() == 0 then
    print(...)
  end
end

--- What this rank has exchanged so far: the collectives it called, and the payloads (a collective's tensor, or a
--- bucket of gradients) with their bytes. A world of one exchanges nothing.
---@return { collectives: integer, transfers: integer, bytes: integer }
function dist.stats()
  local traffic = ffi.new("ddp_traffic") --[[@as table]]
  C.ddp_job_traffic(traffic)
  return {
    collectives = tonumber(traffic.collectives),
    transfers = tonumber(traffic.transfers),
    bytes = tonumber(traffic.bytes),
  }
end

--- Returns when all ranks have called it.
---@param ... any
function dist.barrier(...)
  arguments.parse("barrier", {}, ...)
  plain.call(C.ddp_job_barrier, 0, nil)
end

--- Lets the other ranks see the user's line, in this call and in its backward.
---@param operator function
---@return function
local function with_site(operator)
  return function(...)
    C.ddp_set_site(errors.site())
    local succeeded, result = pcall(operator, ...)
    C.ddp_set_site(nil)
    if not succeeded then
      error(result, 0)
    end
    return result
  end
end

--- all_reduce(input, op = "sum"): combines a tensor over all ranks in place, by "sum", "mean", "max" or "min".
---@type fun(input: ddp.Tensor, ...: any): ddp.Tensor
dist.all_reduce = with_site(operators.all_reduce)

--- broadcast(input, root = 0): gives every rank the root's values, in place.
---@type fun(input: ddp.Tensor, ...: any): ddp.Tensor
dist.broadcast = with_site(operators.broadcast)

---@param name string
---@param wanted "number"|"boolean"
---@param ... any
---@return any
local function only_argument(name, wanted, ...)
  local value = arguments.parse(name, { "value" }, ...)
  return checks(name):that("the value", value, type(value) == wanted, "a " .. wanted)
end

--- sum(value): the sum of all ranks' numbers.
---@param ... any
---@return number
function dist.sum(...)
  return plain.combine("dist.sum", "DDP_SUM", only_argument("dist.sum", "number", ...))
end

--- mean(value): the mean of all ranks' numbers.
---@param ... any
---@return number
function dist.mean(...)
  return plain.combine("dist.mean", "DDP_MEAN", only_argument("dist.mean", "number", ...))
end

--- any(value): whether any rank's boolean is true.
---@param ... any
---@return boolean
function dist.any(...)
  return plain.combine("dist.any", "DDP_MAX", only_argument("dist.any", "boolean", ...) and 1 or 0) == 1
end

--- all(value): whether every rank's boolean is true.
---@param ... any
---@return boolean
function dist.all(...)
  return plain.combine("dist.all", "DDP_MIN", only_argument("dist.all", "boolean", ...) and 1 or 0) == 1
end

return dist
