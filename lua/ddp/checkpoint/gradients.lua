--- Gradients that no step has used yet, as in the middle of an accumulation.
---
--- For a gradient that a step has used, the file only notes that it exists. It loads as zeros, since the script would
--- call `zero_grad` on it next.
---
--- Under `no_sync`, each rank saves a gradient of its own. A shard has no room for those, and neither has another
--- number of ranks. A sharded model then takes their mean, which is what the next sync would have made of them, and so
--- does any whose gradients are the parts of a global batch's.
local Optimizer = require("ddp.optim.optimizer")
local autograd = require("ddp.autograd")
local backward_pass = require("ddp.autograd.backward_pass")
local codec = require("ddp.checkpoint.codec")
local ddp = require("ddp")
local dist = require("ddp.dist")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local nn = require("ddp.nn")
local operators = require("ddp.internal.operators")
local rank_state = require("ddp.checkpoint.rank_state")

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
---@param sharded table<integer, boolean> the ids of those whose model is sharded, at any level
---@return table[]
function gradients.capture(writer, parameters, sharded)
  local saved, is_used = {}, stepped()
  for _, parameter in ipairs(parameters) do
    local is_part, gradient = operators.held_gradient(parameter)
    if gradient and parameter.is_leaf and not (is_used[parameter.id] and gradient.is_sparse) then
      local entry = { parameter = parameter, is_settled = C.ddp_replica_is_settled(handle.pointer(parameter)) or nil }
      entry.is_part = is_part and not is_used[parameter.id] or nil
      if gradient.is_sparse then
        gradient = gradient:coalesce()
        entry.rows, entry.values = gradient:indices():flatten(), gradient:values()
      elseif not is_used[parameter.id] then
        entry.values, entry.is_sharded = gradient, sharded[parameter.id]
      end
      saved[#saved + 1], writer.places[entry] = entry, "gradients/" .. writer.places[parameter.id]
    end
  end
  return saved
end

--- What all ranks saved of each gradient, by its parameter's name.
---@param share ddp.checkpoint.Share
---@return table<string, { terms: ddp.Tensor[], differs: boolean?, takes_mean: boolean?, is_sparse: boolean? }>
local function of_all_ranks(share)
  local found = {}
  for rank = 0, next(share.of_rank) and share.ranks - 1 or -1 do
    for _, entry in ipairs(rank_state.gradients_of(share, rank)) do
      local all, values = found[entry.parameter.name] or { terms = {} }, entry.values and entry.values.data
      found[entry.parameter.name], all.terms[#all.terms + 1] = all, values
      all.differs = all.differs or (values and not rawequal(values, all.terms[1]))
      all.takes_mean = all.takes_mean or entry.is_sharded or entry.is_part
      all.is_sparse = all.is_sparse or entry.rows ~= nil
    end
  end
  return found
end

--- Decides which gradients may become the mean of the saving ranks' own.
---@param loading ddp.checkpoint.Loading
function gradients.plan(loading)
  local share = loading.share
  local saved = (share.is_resized or next(loading.sharded)) and of_all_ranks(share) or {}
  for _, copy in ipairs(loading.copies) do
    local all, target = saved[copy.stored.name], copy.target
    if all and all.terms[1] and not all.is_sparse and (all.differs or #all.terms < share.ranks) then
      if loading.sharded[target.id] or (share.is_resized and all.takes_mean) then
        loading.mean_gradients[copy.stored.name] = { into = target, from = share.transfer:mean(all.terms, share.ranks) }
      end
    end
  end
end

--- The sparse gradients that are to be loaded. Their values must be fetched before they are checked.
---@param loading ddp.checkpoint.Loading
---@return table[]
function gradients.sparse(loading)
  local entries = {}
  for _, entry in ipairs(loading.saved.gradients) do
    entries[#entries + 1] = entry.rows and loading.live[entry.parameter] and entry or nil
  end
  return entries
end

---@param loading ddp.checkpoint.Loading
function gradients.check(loading)
  for _, entry in ipairs(gradients.sparse(loading)) do
    local rows = entry.rows.data
    if not rows:ge(1):logical_and(rows:le(entry.parameter.data:size(1))):all():item() then
      errors.raise("the gradient of %s has rows that its parameter lacks", entry.parameter.name)
    end
  end
end

--- Only an embedding's backward makes a sparse gradient.
---@param entry table
---@param parameter ddp.Tensor
---@return ddp.Tensor
local function sparse_gradient(entry, parameter)
  return ddp.enable_grad(function()
    local leaf = parameter:detach():requires_grad_()
    local rows = nn.functional.embedding(entry.rows.data:to(leaf.device), leaf, { sparse = true })
    return dist.solo(autograd.grad, rows, leaf, { grad_outputs = entry.values.data:to(rows) })
  end)
end

--- Gives the parameters their gradients, so far without the dense ones' values.
---@param loading ddp.checkpoint.Loading
---@return ddp.checkpoint.Request[] # for those values
---@return ddp.Tensor[] # the parameters whose gradients the ranks need not average
function gradients.restore(loading)
  local requests, settled = {}, {}
  for _, copy in ipairs(loading.copies) do
    if copy.target.is_leaf then
      copy.target.grad = nil
    end
  end
  for name, mean in pairs(loading.mean_gradients) do
    -- On as many ranks, each takes its own again wherever there is room for that.
    loading.mean_gradients[name] = (loading.share.is_resized or mean.into.split_dim) and mean or nil
  end
  local function add_dense(parameter, values, is_settled)
    local zeros = loading.zeros_for(parameter, parameter.device)
    local is_alike = is_settled or loading.share.is_resized
    parameter.grad = is_alike and operators.cut_gradient(parameter, zeros) or ddp.zeros_like(parameter)
    requests[#requests + 1] = values and { from = values, into = select(2, operators.held_gradient(parameter)) } or nil
    settled[#settled + 1] = is_settled and parameter or nil
  end
  for _, entry in ipairs(loading.saved.gradients) do
    local parameter = not loading.mean_gradients[entry.parameter.name] and loading.live[entry.parameter]
    if parameter and parameter:is_floating_point() and not loading.skipped[entry.parameter] then
      if entry.rows then
        parameter.grad, settled[#settled + 1] = sparse_gradient(entry, parameter), entry.is_settled and parameter or nil
      else
        add_dense(parameter, entry.values and entry.values.data, entry.is_settled or not entry.values)
      end
      if entry.is_part and not loading.share.is_resized then
        operators.note_gradient_part(parameter)
      end
    end
  end
  for _, name in ipairs(codec.sorted_keys(loading.mean_gradients)) do
    add_dense(loading.mean_gradients[name].into, loading.mean_gradients[name].from, true)
  end
  return requests, settled
end

--- Once they have their values.
---@param parameters ddp.Tensor[]
function gradients.settle(parameters)
  for _, parameter in ipairs(C.ddp_job_is_solo() and {} or parameters) do
    C.ddp_replica_settle(handle.pointer(parameter))
  end
end

return gradients
