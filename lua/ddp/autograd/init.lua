--- Computing gradients.
local arguments = require("ddp.internal.arguments")
local backward_pass = require("ddp.autograd.backward_pass")
local callbacks = require("ddp.autograd.callbacks")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local native = require("ddp.internal.native")
local operators = require("ddp.internal.operators")
local tensor_methods = require("ddp.tensor")

local autograd = {
  Function = require("ddp.autograd.function"),
  detect_anomaly = require("ddp.autograd.anomaly"),
  recompute = require("ddp.autograd.recompute"),
}

--- A list from one tensor or from a list of them. With `count`, entries may be nil or false.
---@param check ddp.Checks
---@param name string
---@param value any
---@param count integer?
---@return ddp.Tensor[]
local function tensor_list(check, name, value, count)
  local list = type(value) == "table" and value or { value }
  check:that(name, value, count or #list > 0, "a tensor or a list of tensors")
  check:that(name, value, #list <= (count or #list), "one for each output")
  for position = 1, count or #list do
    if list[position] or not count then
      check:tensor(list == value and ("%s[%d]"):format(name, position) or name, list[position])
    end
  end
  return list
end

---@param check ddp.Checks
---@param outputs ddp.Tensor[]
---@param gradients ddp.Tensor[]
---@param inputs ddp.Tensor[]
---@param retain_graph boolean?
---@param create_graph boolean?
---@return table<integer, ddp.Tensor>
local function run(check, outputs, gradients, inputs, retain_graph, create_graph)
  create_graph = check:boolean("create_graph", create_graph, false)
  return backward_pass.run({
    outputs = outputs,
    gradients = gradients,
    inputs = inputs,
    retain_graph = check:boolean("retain_graph", retain_graph, create_graph),
    create_graph = create_graph,
  })
end

local BACKWARD_ARGUMENTS = { "gradient", "retain_graph", "create_graph" }
local check_backward = checks("backward")

--- backward(tensors, gradient?, retain_graph?, create_graph = false): adds the gradient of one tensor, or of a list, to
--- the `grad` of every leaf that it came from.
---@param tensors ddp.Tensor|ddp.Tensor[]
---@param ... any
function autograd.backward(tensors, ...)
  local gradient, retain_graph, create_graph
  if select("#", ...) > 0 then
    gradient, retain_graph, create_graph = arguments.parse("backward", BACKWARD_ARGUMENTS, ...)
  end
  local outputs = handle.is_tensor(tensors) and { tensors } or tensor_list(check_backward, "tensors", tensors)
  local gradients = gradient and tensor_list(check_backward, "gradient", gradient, #outputs) or {}
  run(check_backward, outputs, gradients, {}, retain_graph, create_graph)
end

local GRAD_ARGUMENTS =
  { "outputs", "inputs", "grad_outputs", "retain_graph", "create_graph", "allow_unused", "as_list" }

--- grad(outputs, inputs, grad_outputs?, retain_graph?, create_graph = false, allow_unused = false, as_list = false)
--- Returns the gradient of the outputs for each input, or one list of them, and changes no `grad`.
---@param ... any
---@return any ...
function autograd.grad(...)
  local outputs, inputs, gradients, retain_graph, create_graph, allow_unused, as_list =
    arguments.parse("grad", GRAD_ARGUMENTS, ...)
  local check = checks("grad")
  outputs, inputs = tensor_list(check, "outputs", outputs), tensor_list(check, "inputs", inputs)
  allow_unused = check:boolean("allow_unused", allow_unused, false)
  as_list = check:boolean("as_list", as_list, false)
  if not as_list and #inputs > 1000 and not pcall(unpack, inputs) then
    errors.raise("grad: Lua cannot return %d values; pass as_list = true to get one list of them", #inputs)
  end
  gradients = tensor_list(check, "grad_outputs", gradients, #outputs)
  local results = run(check, outputs, gradients, inputs, retain_graph, create_graph)
  for position = 1, #inputs do
    if not results[position] and not allow_unused then
      errors.raise("grad: the outputs do not depend on input %d; pass allow_unused = true to get nil for it", position)
    end
  end
  if as_list then
    return results
  end
  return unpack(results, 1, #inputs)
end

--- Has backward call `hook` with this tensor's gradient. A tensor that it returns replaces the gradient.
---@param tensor ddp.Tensor
---@param hook fun(grad: ddp.Tensor): ddp.Tensor?
---@return { remove: fun() }
function autograd.register_hook(tensor, hook)
  local check = checks("register_hook")
  check:tensor("input", tensor)
  ---@type function?
  local active = check:callable("hook", hook)
  local function callback(_, gradients)
    local replacement = active and active(gradients[1]) or nil
    return { replacement and check:tensor("what the hook returns", replacement) }
  end
  local number = callbacks.add(callback, function(number)
    native.check(native.C.ddp_add_gradient_hook(handle.pointer(tensor), number))
  end)
  return {
    remove = function()
      active = nil
      operators._remove_hook(tensor, number)
    end,
  }
end

autograd.functional = require("ddp.autograd.functional")

tensor_methods.backward, tensor_methods.register_hook = autograd.backward, autograd.register_hook

return autograd
