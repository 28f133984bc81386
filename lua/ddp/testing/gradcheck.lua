--- Compares backward with central finite differences.
local arguments = require("ddp.internal.arguments")
local autograd = require("ddp.autograd")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")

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
    gradients = { autograd.grad(total, leaves, { allow_unused = true, create_graph = create_graph }) }
  end
  for position, leaf in ipairs(leaves) do
    gradients[position] = gradients[position] or ddp.zeros_like(leaf)
  end
  return gradients
end

---@param leaf ddp.Tensor
---@param position integer row-major, from 1
---@return integer[]
local function index_of(leaf, position)
  local index, rest = {}, position - 1
  for dim = leaf:dim(), 1, -1 do
    index[dim], rest = rest % leaf:size(dim) + 1, math.floor(rest / leaf:size(dim))
  end
  return index
end

---@class ddp.testing.Tolerance
---@field eps number
---@field atol number
---@field rtol number

--- `measure` returns the number to differentiate, as a function of the leaves' present values.
---@param what string
---@param measure fun(): ddp.Tensor?
---@param leaves ddp.Tensor[]
---@param names string[]
---@param tolerance ddp.testing.Tolerance
local function compare(what, measure, leaves, names, tolerance)
  local function measure_at(element, value)
    element:fill_(value)
    local total = measure()
    return total and total:item() or 0
  end
  for number, gradient in ipairs(gradients_of(measure(), leaves, false)) do
    local leaf = leaves[number]
    for position, computed in ipairs(gradient:detach():flatten():tolist()) do
      local index = index_of(leaf, position)
      local element = leaf:detach()[index]
      local value = element:item()
      local above, below = measure_at(element, value + tolerance.eps), measure_at(element, value - tolerance.eps)
      element:fill_(value)
      local estimate = (above - below) / (2 * tolerance.eps)
      local agrees = math.abs(computed - estimate) <= tolerance.atol + tolerance.rtol * math.abs(estimate)
      if not agrees then
        local place = ("%s at {%s}"):format(names[number], table.concat(index, ", "))
        errors.raise(
          "gradcheck: the %s for %s is %.8g, but finite differences give %.8g",
          what,
          place,
          computed,
          estimate
        )
      end
    end
  end
end

local ARGUMENTS = { "fn", "inputs", "eps", "atol", "rtol", "second_order" }

--- gradcheck(fn, inputs, eps = 1e-6, atol = 1e-5, rtol = 1e-3, second_order = false): checks the gradients of
--- `fn(unpack(inputs))` for the inputs that require one, which must be float64 leaves. Returns true, or raises and
--- names the first element that is wrong.
---@param ... any
---@return boolean
return function(...)
  local fn, inputs, eps, atol, rtol, second_order = arguments.parse("gradcheck", ARGUMENTS, ...)
  local check = checks("gradcheck")
  check:callable("fn", fn)
  inputs = type(inputs) == "table" and inputs or { inputs }
  local tolerance = {
    eps = check:number("eps", eps, 1e-300, 1, 1e-6),
    atol = check:number("atol", atol, 0, math.huge, 1e-5),
    rtol = check:number("rtol", rtol, 0, math.huge, 1e-3),
  }
  local leaves, names = {}, {}
  for position = 1, table.maxn(inputs) do
    local input = inputs[position]
    if ddp.is_tensor(input) and input.requires_grad then
      if input.dtype ~= "float64" then
        errors.raise("gradcheck: input %d is %s, which is too coarse; convert it with :double()", position, input.dtype)
      end
      leaves[#leaves + 1], names[#names + 1] = input, "input " .. position
    end
  end
  if #leaves == 0 then
    errors.raise("gradcheck: no input requires a gradient")
  end

  local weights, second_weights = {}, {}
  local function first()
    return weighted_sum({ fn(unpack(inputs, 1, table.maxn(inputs))) }, weights)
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
