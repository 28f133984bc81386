--- What ranks do together. Each takes the options `group` and `async`, and of a split tensor the share.
local arguments = require("ddp.internal.arguments")
local call_site = require("ddp.internal.call_site")
local checks = require("ddp.internal.checks")
local groups = require("ddp.dist.groups")
local host_collectives = require("ddp.dist.host_collectives")
local operators = require("ddp.internal.operators")
local split = require("ddp.dist.split")
local work = require("ddp.dist.work")

local C = require("ddp.internal.native").C

local collectives = {}

--- all_reduce(input, op = "sum", group?, async = false): combines a tensor over the ranks in place, by "sum", "mean",
--- "max" or "min". Of a sparse tensor, only the rows that it holds travel. Given a number, it returns the combination.
---@param ... any
---@return any input
function collectives.all_reduce(...)
  local input, op, group, async = arguments.parse("all_reduce", { "input", "op", "group", "async" }, ...)
  return work.run("all_reduce", async, function(is_async)
    if type(input) == "number" then
      local how = checks("all_reduce"):choice("op", op, { "sum", "mean", "max", "min" }, "sum")
      local name = ("all_reduce(%s)"):format(how)
      return host_collectives.combine(name, "DDP_" .. how:upper(), input, groups.id("all_reduce", group))
    end
    return call_site.run(
      operators._all_reduce,
      split.share_if_split(input),
      op,
      groups.id("all_reduce", group),
      is_async
    )
  end)
end

--- broadcast(input, root = 0, group?, async = false): gives every rank the root's values, in place. In a group the
--- default is its lowest rank.
---@param ... any
---@return any input
function collectives.broadcast(...)
  local input, root, group, async = arguments.parse("broadcast", { "input", "root", "group", "async" }, ...)
  input = split.share_if_split(input)
  return work.run("broadcast", async, function(is_async)
    local id = groups.id("broadcast", group)
    return call_site.run(operators._broadcast, input, groups.root("broadcast", group, root), id, is_async)
  end)
end

--- all_gather(input, group?, async = false): a list of each rank's tensor, rank 0's first. First dimensions may differ.
---@param ... any
---@return any list
function collectives.all_gather(...)
  local input, group, async = arguments.parse("all_gather", { "input", "group", "async" }, ...)
  input = split.share_if_split(input)
  return work.run("all_gather", async, function(is_async)
    local all, lengths = call_site.run(operators._all_gather, input, groups.id("all_gather", group), is_async)
    local is_scalar = input:dim() == 0
    return function()
      local parts = all:split(lengths)
      for position, part in ipairs(parts) do
        parts[position] = is_scalar and part:squeeze(1) or part
      end
      return parts
    end
  end)
end

--- reduce_scatter(input, op = "sum", group?, async = false): combines a tensor over the ranks, and returns this rank's
--- share of its rows. Shares differ by at most one, the larger first.
---@param ... any
---@return any share
function collectives.reduce_scatter(...)
  local input, op, group, async = arguments.parse("reduce_scatter", { "input", "op", "group", "async" }, ...)
  input = split.share_if_split(input)
  return work.run("reduce_scatter", async, function(is_async)
    return call_site.run(operators._reduce_scatter, input, op, groups.id("reduce_scatter", group), is_async)
  end)
end

--- barrier(group?, async = false): returns when all ranks have called it.
---@param ... any
---@return any
function collectives.barrier(...)
  local group, async = arguments.parse("barrier", { "group", "async" }, ...)
  return work.run("barrier", async, function(is_async)
    call_site.collective(C.ddp_job_barrier, groups.id("barrier", group), is_async)
  end)
end

--- broadcast_object(value, root = 0, group?, async = false): returns the root's plain Lua value. Options come after the
--- value.
---@param value any
---@param ... any
---@return any
function collectives.broadcast_object(value, ...)
  local name = "broadcast_object"
  local root, group, async = arguments.parse(name, { "root", "group", "async" }, ...)
  return work.run(name, async, function()
    local id, place = groups.id(name, group), groups.root(name, group, root)
    return host_collectives.broadcast_value(name, value, place, id, place == groups.rank(group))
  end)
end

--- all_gather_object(value, group?, async = false): a list of each rank's plain Lua value, rank 0's first. Options come
--- after the value.
---@param value any
---@param ... any
---@return any list
function collectives.all_gather_object(value, ...)
  local name = "all_gather_object"
  local group, async = arguments.parse(name, { "group", "async" }, ...)
  return work.run(name, async, function()
    return (host_collectives.gather_values(name, value, groups.id(name, group)))
  end)
end

---@param subject string
---@param how "DDP_MAX"|"DDP_MIN"
---@return fun(...: any): any
local function vote(subject, how)
  ---@param ... any
  ---@return any
  return function(...)
    local value, group, async = arguments.parse(subject, { "value", "group", "async" }, ...)
    checks(subject):that("the value", value, type(value) == "boolean", "a boolean")
    return work.run(subject, async, function()
      return host_collectives.combine(subject, how, value and 1 or 0, groups.id(subject, group)) == 1
    end)
  end
end

--- dist.any(value, group?, async = false): whether any rank's boolean is true.
collectives.any = vote("dist.any", "DDP_MAX")

--- dist.all(value, group?, async = false): whether every rank's boolean is true.
collectives.all = vote("dist.all", "DDP_MIN")

return collectives
