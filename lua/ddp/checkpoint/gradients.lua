--- Gradients that no step has used yet, as in the middle of an accumulation.
---
--- For a gradient that a step has used, the file only notes that it exists. It loads as zeros, since the script would
--- call `zero_grad` on it next.
local Optimizer = require("ddp.optim.optimizer")
local autograd = require("ddp.autograd")
local backward_pass = require("ddp.autograd.backward_pass")
local ddp = require("ddp")
local dist = require("ddp.dist")
local handle = require("ddp.internal.handle")
local nn = require("ddp.nn")

local C = require("ddp.internal.native").C

local gradients = {}

--- The ids of the parameters that have taken a step since the last backward.
---@return table<integer, boolean>
local function stepped()
  local ids = {}
  for optimizer in pairs(Optimizer.made) do
    for _, plan in ipairs(optimizer.stepped_after == backward_pass.count and optimizer.plans or {}) do
      for _, parameter in ipairs(plan.parameters) do
        ids[parameter.id] = true
      end
    end
  end
  return ids
end

---@param writer ddp.checkpoint.Writer
---@param parameters ddp.Tensor[] each has a place
---@return table[]
function gradients.capture(writer, parameters)
  local saved, is_used = {}, stepped()
  for _, parameter in ipairs(parameters) do
    local gradient = parameter.is_leaf and parameter.grad
    if gradient and not (is_used[parameter.id] and gradient.is_sparse) then
      local entry = { parameter = parameter, is_settled = C.ddp_replica_is_settled(handle.pointer(parameter)) or nil }
      if gradient.is_sparse then
        gradient = gradient:coalesce()
        entry.rows, entry.values = gradient:indices():flatten(), gradient:values()
      elseif not is_used[parameter.id] then
        entry.values = gradient
      end
      saved[#saved + 1], writer.places[entry] = entry, "gradients/" .. writer.places[parameter.id]
    end
  end
  return saved
end

---@param entry table
---@param parameter ddp.Tensor
---@return ddp.Tensor
local function gradient_for(entry, parameter)
  if not entry.rows then
    local zeros = ddp.zeros_like(parameter)
    return entry.values and zeros:copy_(entry.values.data) or zeros
  end
  -- Only an embedding's backward makes a sparse gradient.
  return ddp.enable_grad(function()
    local leaf = parameter:detach():requires_grad_()
    local rows = nn.functional.embedding(entry.rows.data:to(leaf.device), leaf, { sparse = true })
    return dist.solo(autograd.grad, rows, leaf, { grad_outputs = entry.values.data:to(rows) })
  end)
end

---@param loading ddp.checkpoint.Loading
function gradients.restore(loading)
  for _, copy in ipairs(loading.copies) do
    if copy.target.is_leaf then
      copy.target.grad = nil
    end
  end
  for _, entry in ipairs(loading.saved.gradients) do
    local parameter = loading.live[entry.parameter]
    if parameter and parameter:is_floating_point() and not loading.skipped[entry.parameter] then
      parameter.grad = gradient_for(entry, parameter)
      if (entry.is_settled or not entry.values) and not C.ddp_job_is_solo() then
        C.ddp_replica_settle(handle.pointer(parameter))
      end
    end
  end
end

return gradients
