--- Compares backward with central finite differences.
---
--- On several ranks, the number to differentiate is that of backward: one process's for a global batch, and otherwise
--- the sum of the ranks'. A function that sends nothing is checked by each rank alone.
local arguments = require("ddp.internal.arguments")
local autograd = require("ddp.autograd")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local dist = require("ddp.dist")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local nn = require("ddp.nn")
local unwind = require("ddp.internal.unwind")

local C = require("ddp.internal.native").C

--- Fixed, uneven weights, so that a gradient in the wrong place shows.
---@param like ddp.Tensor
---@param phase number
---@return ddp.Tensor
local function weights_for(like, phase)
  local count = ddp.arange(like:numel(), { dtype = "float64", device = like.device })
  return (count * 1.3 + phase):cos():add(0.1):reshape(like.shape)
end

--- One number that depends on every real tensor among the values, and in lists among them.
---@param values table
---@param weights table<integer, ddp.Tensor> made where missing
---@return ddp.Tensor?
local function weighted_sum(values, weights)
  local total, count = nil, 0
  local function add(list)
    for position = 1, table.maxn(list) do
      local value = list[position]
      if type(value) == "table" then
        add(value)
      elseif ddp.is_tensor(value) and value:is_floating_point() then
        count = count + 1
        weights[count] = weights[count] or weights_for(value, count)
        local part = (value * weights[count]):sum():cpu()
        total = total and total + part or part
      end
    end
  end
  add(values)
  return total
end

--- The gradient for each of `leaves`, with zeros where there is none.
---@param total ddp.Tensor?
---@param leaves ddp.Tensor[]
---@param create_graph boolean
---@return ddp.Tensor[]
local function gradients_of(total, leaves, create_graph)
  local gradients = {}
  if total and total.requires_grad then
    -- It is meant to count once for each rank, which grad_outputs says.
    local options = { grad_outputs = ddp.ones_like(total), allow_unused = true, create_graph = create_graph }
    gradients = { autograd.grad(total, leaves, options) }
  end
  for position, leaf in ipairs(leaves) do
    gradients[position] = gradients[position] or ddp.zeros_like(leaf)
  end
  return gradients
end

---@param shape integer[]
---@param position integer row-major, from 1
---@return integer[]
local function index_of(shape, position)
  local index, rest = {}, position - 1
  for dim = #shape, 1, -1 do
    index[dim], rest = rest % shape[dim] + 1, math.floor(rest / shape[dim])
  end
  return index
end

---@param tensor ddp.Tensor
---@return boolean
local function is_same_on_all_ranks(tensor)
  if tensor.split_dim then
    return true
  end
  local copies = dist.all_gather(tensor:detach():to_dense():flatten())
  return dist.all(copies[1]:equal(copies[dist.rank() + 1]))
end

--- Whether a result is one process's, rather than each rank's own. A value that all ranks compute alike after a global
--- batch counts once, as in dist.sum.
---@param total ddp.Tensor?
---@param leaves ddp.Tensor[]
---@return boolean
local function is_of_global_batch(total, leaves)
  if dist.all(total ~= nil and handle.describe(total).is_from_whole_batch) then
    return true
  end
  local is_global = C.ddp_batch_global_size() ~= C.DDP_OWN_BATCH
  for _, leaf in ipairs(leaves) do
    is_global = is_global and is_same_on_all_ranks(leaf)
  end
  return is_global
end

---@class ddp.testing.Tolerance
---@field eps number
---@field atol number
---@field rtol number

--- Returns the first element of a leaf's gradient that finite differences contradict, in words.
---@param leaf ddp.Tensor
---@param gradient ddp.Tensor
---@param owner integer? the one rank whose copy of the leaf is moved; without it, each rank moves its own
---@param measure fun(): number
---@param tolerance ddp.testing.Tolerance
---@return string?
local function first_wrong(leaf, gradient, owner, measure, tolerance)
  local facts = {
    shape = { unpack(leaf.shape) },
    values = leaf:detach():flatten():tolist(),
    derivatives = gradient:detach():to_dense():flatten():tolist(),
  }
  facts = owner and dist.broadcast_object(facts, owner) or facts
  local function set(index, value)
    if not owner or owner == dist.rank() then
      leaf:detach()[index] = value
    end
  end
  local function measure_at(index, value, offset)
    set(index, value + offset)
    return unwind.finally(function()
      set(index, value)
    end, nil, measure)
  end
  for position, computed in ipairs(facts.derivatives) do
    local index, value = index_of(facts.shape, position), facts.values[position]
    local above, below = measure_at(index, value, tolerance.eps), measure_at(index, value, -tolerance.eps)
    local estimate = (above - below) / (2 * tolerance.eps)
    local agrees = math.abs(computed - estimate) <= tolerance.atol + tolerance.rtol * math.abs(estimate)
    if not agrees then
      local place = table.concat(index, ", ") .. (owner and "} on rank " .. owner or "}")
      return ("at {%s is %.8g, but finite differences give %.8g"):format(place, computed, estimate)
    end
  end
  return nil
end

--- `total_of` returns the number to differentiate, as a function of the leaves' present values.
---@param what string
---@param total_of fun(): ddp.Tensor?
---@param leaves ddp.Tensor[]
---@param names string[]
---@param tolerance ddp.testing.Tolerance
local function compare(what, total_of, leaves, names, tolerance)
  local collectives, total = dist.stats().collectives, total_of()
  local gradients = gradients_of(total, leaves, false)
  local is_alone = dist.stats().collectives == collectives
  local adds_ranks = not is_alone and not is_of_global_batch(total, leaves)
  local function measure()
    local now = total_of()
    local own = now and now:item() or 0
    return adds_ranks and dist.all_reduce(own) or own
  end
  for number, leaf in ipairs(leaves) do
    local gradient = gradients[number]
    local by_rank = adds_ranks or not (is_alone or is_same_on_all_ranks(leaf) and is_same_on_all_ranks(gradient))
    for rank = 0, by_rank and dist.world_size() - 1 or 0 do
      local problem = first_wrong(leaf, gradient, by_rank and rank or nil, measure, tolerance)
      if problem then
        errors.raise("gradcheck: the %s for %s %s", what, names[number], problem)
      end
    end
  end
end

--- The tensors to check: the inputs that require a gradient, and the parameters of `fn` and of inputs that are modules.
---@param fn any
---@param inputs any[]
---@return ddp.Tensor[] leaves
---@return string[] names
local function leaves_of(fn, inputs)
  local leaves, names, seen = {}, {}, {}
  local function add(name, value)
    if nn.is_module(value) then
      for key, parameter in value:named_parameters() do
        add(("parameter %s%s"):format(key, name and " of " .. name or ""), parameter)
      end
    elseif ddp.is_tensor(value) and value.requires_grad and not seen[value.id] then
      if value.dtype ~= "float64" then
        errors.raise("gradcheck: %s is %s, which is too coarse; convert it with :double()", name, value.dtype)
      end
      leaves[#leaves + 1], names[#names + 1], seen[value.id] = value, name, true
    end
  end
  for position = 1, table.maxn(inputs) do
    add("input " .. position, inputs[position])
  end
  add(nil, fn)
  return leaves, names
end

local ARGUMENTS = { "fn", "inputs", "eps", "atol", "rtol", "second_order" }

--- gradcheck(fn, inputs, eps = 1e-6, atol = 1e-5, rtol = 1e-3, second_order = false): checks the gradients of
--- `fn(unpack(inputs))` for the inputs that require one, and for the parameters of `fn` and of inputs that are modules.
--- All must be float64 leaves. Returns true, or raises and names the first element that is wrong. If `fn` has
--- collectives or split tensors, all ranks call it.
---@param ... any
---@return boolean
return function(...)
  local fn, inputs, eps, atol, rtol, second_order = arguments.parse("gradcheck", ARGUMENTS, ...)
  local check = checks("gradcheck")
  check:callable("fn", fn)
  inputs = type(inputs) == "table" and not nn.is_module(inputs) and inputs or { inputs }
  local tolerance = {
    eps = check:number("eps", eps, 1e-300, 1, 1e-6),
    atol = check:number("atol", atol, 0, math.huge, 1e-5),
    rtol = check:number("rtol", rtol, 0, math.huge, 1e-3),
  }
  local weights, second_weights = {}, {}
  local function first()
    return weighted_sum({ fn(unpack(inputs, 1, table.maxn(inputs))) }, weights)
  end
  local leaves, names = leaves_of(fn, inputs)
  if nn.is_module(fn) then
    first() -- It may make or set parameters at its first call.
    leaves, names = leaves_of(fn, inputs)
  end
  if #leaves == 0 then
    errors.raise("gradcheck: no input or parameter requires a gradient")
  end
  compare("gradient", first, leaves, names, tolerance)
  if check:boolean("second_order", second_order, false) then
    -- The weights are the outputs' gradients, and backward must be differentiable in those too.
    local all = { unpack(leaves) }
    for position, weight in ipairs(weights) do
      weights[position] = weight:detach():requires_grad_()
      all[#all + 1], names[#names + 1] = weights[position], "the gradient of output " .. position
    end
    compare("second derivative", function()
      return weighted_sum(gradients_of(first(), leaves, true), second_weights)
    end, all, names, tolerance)
  end
  return true
end
