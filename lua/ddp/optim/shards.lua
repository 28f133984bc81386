--- Updates only this rank's rows of the parameters of a sharded model.
---
--- A class sees a shard in place of each such parameter: the parameter itself, or a *part* on its memory and with its
--- id. So state that is made like it is sharded too, and an operator that needs the whole gathers it.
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
---@param earlier ddp.Tensor? the last result, which is used again for a class that looks it up in a table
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

--- Calls `update_group` with a plan that lists the parts.
---@param optimizer ddp.optim.Optimizer
---@param group ddp.optim.Group
---@param plan ddp.optim.Plan
function shards.update_group(optimizer, group, plan)
  local parameters, of_parts = plan.parameters, plan.of_parts or { parameters = {} }
  if #parameters == 0 then
    return
  end
  plan.of_parts, of_parts.options = of_parts, plan.options
  for position = 1, #parameters do
    of_parts.parameters[position] = shards.part_of(parameters[position], of_parts.parameters[position])
  end
  operators.begin_sharded_update(parameters, of_parts.parameters)
  local outer = operators.set_shard_scope("update")
  unwind.finally(operators.set_shard_scope, outer, optimizer.update_group, optimizer, group, of_parts)
  call_site.run(operators.end_sharded_update, parameters, of_parts.parameters)
end

return shards
