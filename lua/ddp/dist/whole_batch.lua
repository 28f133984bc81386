--- dist.sum, mean, var and cat: what one process would compute, whichever kind of batch the values came from.
local arguments = require("ddp.internal.arguments")
local call_site = require("ddp.internal.call_site")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local groups = require("ddp.dist.groups")
local handle = require("ddp.internal.handle")
local host_collectives = require("ddp.dist.host_collectives")
local native = require("ddp.internal.native")
local operators = require("ddp.internal.operators")
local work = require("ddp.dist.work")

local C = native.C

local whole_batch = {}

---@param subject string
---@param number number
---@param id integer
---@return boolean
local function ranks_agree(subject, number, id)
  return host_collectives.combine(subject, "DDP_MAX", number, id)
    == host_collectives.combine(subject, "DDP_MIN", number, id)
end

---@param tensor ddp.Tensor
---@return number
local function digest_of(tensor)
  ---@type any
  local digest, values = ffi.new("uint64_t[2]"), tensor:detach():cpu():contiguous()
  native.check(C.ddp_tensor_digest(handle.pointer(values), digest))
  return tonumber(digest[0] % 2 ^ 52) + values:numel() --[[@as number]]
end

--- Whether every rank holds this same value because it came from whole tensors. It then counts once.
---@param subject string
---@param input ddp.Tensor|number
---@param id integer
---@return boolean
local function is_whole_already(subject, input, id)
  local follows_global_batch = C.ddp_batch_global_size() ~= C.DDP_OWN_BATCH
  if type(input) == "number" then
    return follows_global_batch and ranks_agree(subject, input, id)
  end
  local info = handle.describe(input)
  local may_be_whole = info.is_from_whole_batch or (follows_global_batch and not info.is_from_own_rows)
  return may_be_whole and not info.is_sparse and not C.ddp_job_is_solo() and ranks_agree(subject, digest_of(input), id)
end

--- Runs the operator of `dist.<name>` on a tensor. The result is ordinary, and the same on every rank.
---@param name "sum"|"mean"|"var"|"cat"
---@param input ddp.Tensor
---@param group ddp.dist.Group?
---@param plain fun(input: ddp.Tensor): ddp.Tensor the same on a split tensor
---@param ... any the operator's other arguments
---@return ddp.Tensor
local function over_ranks(name, input, group, plain, ...)
  local subject = "dist." .. name
  local id = groups.id(subject, group)
  if input.split_dim and name ~= "cat" and operators.is_shard(input) then
    input = operators._whole(input, subject) -- It counts as it does without `shard`.
  elseif input.split_dim then
    if groups.size(group) < C.ddp_job_size() then
      errors.raise("%s: input is split over all ranks, not over %s; pass data.share(input)", subject, tostring(group))
    end
    return operators._whole(plain(input), subject)
  end
  -- A mean of all elements is the same however often they count, which spares a GPU the wait for a digest.
  local counts_once = (name ~= "mean" or (...) ~= nil) and is_whole_already(subject, input, id)
  return (call_site.run(operators["_dist_" .. name], input, counts_once and C.DDP_GROUP_OF_ONE or id, ...))
end

---@param input ddp.Tensor
---@return ddp.Tensor
local function itself(input)
  return input
end

--- cat(input, group?, async = false): all ranks' tensors, joined along dimension 1; scalars are stacked. Of a split
--- tensor, the whole.
---@param ... any
---@return any
function whole_batch.cat(...)
  local input, group, async = arguments.parse("dist.cat", { "input", "group", "async" }, ...)
  return work.run("dist.cat", async, function()
    return (over_ranks("cat", checks("dist.cat"):tensor("input", input), group, itself))
  end)
end

---@param name "sum"|"mean"
---@return fun(...: any): any
local function reduction(name)
  local subject, how = "dist." .. name, "DDP_" .. name:upper()
  ---@param ... any
  ---@return any
  return function(...)
    local input, dim, keepdim, group, async =
      arguments.parse(subject, { "input", "dim", "keepdim", "group", "async" }, ...)
    return work.run(subject, async, function()
      if handle.is_tensor(input) then
        return (
          over_ranks(name, input, group, function()
            return operators[name](input, dim, keepdim)
          end, dim, keepdim)
        )
      end
      local id, check = groups.id(subject, group), checks(subject)
      check:that("the value", input, type(input) == "number", "a tensor or a number")
      check:that("dim", dim, dim == nil, "left out for a number")
      return is_whole_already(subject, input, id) and input or host_collectives.combine(subject, how, input, id)
    end)
  end
end

--- dist.sum(input, dim?, keepdim = false, group?, async = false): the sum of cat(input), or of all ranks' numbers. What
--- all ranks have read from a global batch counts once.
whole_batch.sum = reduction("sum")

--- dist.mean(input, dim?, keepdim = false, group?, async = false): the mean of cat(input), so weighted by count, or of
--- all ranks' numbers.
whole_batch.mean = reduction("mean")

local VAR_NAMES = { "input", "dim", "unbiased", "keepdim", "correction", "group", "async" }

--- var(input, dim?, unbiased?, keepdim = false, correction, group?, async = false): the variance of cat(input).
---@param ... any
---@return any
function whole_batch.var(...)
  local input, dim, unbiased, keepdim, correction, group, async = arguments.parse("dist.var", VAR_NAMES, ...)
  return work.run("dist.var", async, function()
    return (
      over_ranks("var", checks("dist.var"):tensor("input", input), group, function()
        return operators.var(input, dim, unbiased, keepdim, correction)
      end, dim, keepdim, unbiased, correction)
    )
  end)
end

return whole_batch
