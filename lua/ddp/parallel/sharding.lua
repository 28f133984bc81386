--- The wrapper's side of `shard`: its levels, what they rule out, and the advice for when memory runs out.
local errors = require("ddp.internal.errors")
local groups = require("ddp.dist.groups")
local operators = require("ddp.internal.operators")
local unwind = require("ddp.internal.unwind")

local C = require("ddp.internal.native").C

---@alias ddp.parallel.ShardLevel false|"optimizer"|"gradients"|"parameters"

local sharding = {}

local NEXT_LEVEL = { [false] = "optimizer", optimizer = "gradients", gradients = "parameters", parameters = false }

---@param check ddp.Checks
---@param level any
---@param group ddp.dist.Group?
---@return ddp.parallel.ShardLevel
function sharding.checked_level(check, level, group)
  level = level or false
  check:that("shard", level, NEXT_LEVEL[level] ~= nil, 'false, "optimizer", "gradients" or "parameters"')
  if level and groups.size(group) < C.ddp_job_size() then
    errors.raise("nn.DDP: shards lie on all ranks of the job, so shard cannot be given with a smaller group")
  end
  return level
end

--- Raises if cutting the parameters would part two that change together.
---@param entries ddp.parallel.Shared[]
function sharding.refuse_aliases(entries)
  local tensors, names = {}, {}
  for _, entry in ipairs(entries) do
    if entry.kind == "parameter" then
      tensors[#tensors + 1], names[#names + 1] = entry.tensor, entry.name
    end
  end
  local first, second
  if #tensors > 1 then
    first, second = operators.find_overlap(tensors)
  end
  if first then
    errors.raise(
      "nn.DDP: %s and %s are two parameters on the same memory, which sharding them would part; to tie them, assign "
        .. "one parameter to both fields, and else make the second of a clone",
      names[first],
      names[second]
    )
  end
end

--- Has the message that memory has run out name the next thing to try.
---@param level ddp.parallel.ShardLevel
function sharding.advise(level)
  local advice = "; or run on more ranks, or use ddp.recompute"
  if C.ddp_job_size() == 1 then
    advice = ('; or run on several ranks, and give nn.DDP shard = "%s"'):format(level or NEXT_LEVEL[level])
  elseif NEXT_LEVEL[level] then
    advice = ('; or give nn.DDP shard = "%s"'):format(NEXT_LEVEL[level])
  end
  operators.set_memory_advice(advice)
end

--- Calls `fn` as a method of a model whose parameters are shards (engine/distributed/sharding/scope.h).
---@param scope "model"|"reset"
---@param fn function
---@param ... any
---@return any ...
function sharding.run_in(scope, fn, ...)
  local outer = operators.set_shard_scope(scope)
  if outer == "reset" then
    operators.set_shard_scope(outer)
  end
  return unwind.finally(operators.set_shard_scope, outer, fn, ...)
end

return sharding
