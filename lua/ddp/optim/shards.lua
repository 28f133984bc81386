--- Updates only this rank's rows of the parameters of a sharded model.
---
--- A class sees each such parameter as a shard: one that is whole changes places with a *part* on its memory for as
--- long. So state that is made like it is sharded too, and an operator that needs the whole gathers it.
local call_site = require("ddp.internal.call_site")
local ddp = require("ddp")
local operators = require("ddp.internal.operators")
local unwind = require("ddp.internal.unwind")

local shards = {
  --- Set by ddp.parallel once any model is sharded.
  are_used = false,
}

--- What an optimiser updates of a parameter.
---@param parameter ddp.Tensor
---@param earlier ddp.Tensor? the last result, which is used again
---@return ddp.Tensor
function shards.part_of(parameter, earlier)
  if not shards.are_used or parameter.split_dim then
    return parameter
  end
  local part = not rawequal(earlier, parameter) and earlier or ddp.empty({ 0 }, { device = "cpu" })
  return operators.bind_part(part, parameter) and part or parameter
end

---@param optimizer ddp.optim.Optimizer
---@return boolean
function shards.are_in(optimizer)
  for _, group in ipairs(shards.are_used and optimizer.param_groups or {}) do
    for _, parameter in ipairs(group.params) do
      if operators.is_shard(shards.part_of(parameter)) then
        return true
      end
    end
  end
  return false
end

---@param plan ddp.optim.Plan
local function swap_parts(plan)
  operators.swap_parts(plan.parameters, plan.parts)
end

---@param optimizer ddp.optim.Optimizer
---@param group ddp.optim.Group
---@param plan ddp.optim.Plan
local function update_shards(optimizer, group, plan)
  local outer = operators.set_shard_scope("update")
  unwind.finally(operators.set_shard_scope, outer, optimizer.update_group, optimizer, group, plan)
end

--- Calls `update_group` while the parameters are shards.
---@param optimizer ddp.optim.Optimizer
---@param group ddp.optim.Group
---@param plan ddp.optim.Plan
function shards.update_group(optimizer, group, plan)
  local parameters, parts = plan.parameters, plan.parts or {}
  if #parameters == 0 then
    return
  end
  plan.parts = parts
  for position = 1, #parameters do
    parts[position] = shards.part_of(parameters[position], parts[position])
  end
  operators.begin_sharded_update(parameters, parts)
  swap_parts(plan)
  unwind.finally(swap_parts, plan, update_shards, optimizer, group, plan)
  call_site.run(operators.end_sharded_update, parameters, parts)
end

return shards
