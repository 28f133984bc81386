--- Derivatives of Lua functions from tensors to one tensor. Where the inputs are a list, so are their derivatives.
local arguments = require("ddp.internal.arguments")
local backward_pass = require("ddp.autograd.backward_pass")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local mode = require("ddp.autograd.mode")
local operators = require("ddp.internal.operators")

local functional = {}

--- One call of the user's function, with its graph.
---@class ddp.autograd.Evaluation
---@field check ddp.Checks
---@field inputs ddp.Tensor[]
---@field is_list boolean whether the user gave the inputs as a list
---@field output ddp.Tensor
---@field create_graph boolean

---@param check ddp.Checks
---@param name string
---@param given any
---@return ddp.Tensor[]
local function real_tensors(check, name, given)
  local list, tensors = type(given) == "table" and given or { given }, {}
  for position = 1, math.max(table.maxn(list), 1) do
    local tensor = list[position]
    local is_real = handle.is_tensor(tensor) and tensor:is_floating_point()
    tensors[position] = check:that(name, tensor, is_real, "a floating-point tensor, or a list of them")
  end
  return tensors
end

---@param check ddp.Checks
---@param output any
---@param ... any
---@return ddp.Tensor
local function only_result(check, output, ...)
  if select("#", ...) > 0 then
    errors.raise("%s: func must return one tensor, not %d values", check.subject, select("#", ...) + 1)
  end
  return check:tensor("what func returns", output)
end

---@param subject string
---@param func any
---@param given any
---@param create_graph any
---@return ddp.autograd.Evaluation
local function evaluate(subject, func, given, create_graph)
  local check = checks(subject)
  local inputs = real_tensors(check, "inputs", given)
  create_graph = check:boolean("create_graph", create_graph, false)
  for position, input in ipairs(inputs) do
    -- A clone has a gradient of its own, also if the same tensor is given twice.
    inputs[position] = create_graph and input.requires_grad and input:clone() or input:detach():requires_grad_()
  end
  local output = only_result(check, check:callable("func", func)(unpack(inputs)))
  return {
    check = check,
    inputs = inputs,
    is_list = type(given) == "table",
    output = output,
    create_graph = create_graph,
  }
end

--- The gradient for each input, which is zero where no output depends on it.
---@param outputs ddp.Tensor[]
---@param vectors ddp.Tensor[]
---@param inputs ddp.Tensor[]
---@param create_graph boolean
---@return ddp.Tensor[]
local function gradients(outputs, vectors, inputs, create_graph)
  local request = { outputs = {}, gradients = {}, inputs = inputs, retain_graph = true, create_graph = create_graph }
  for position, output in ipairs(outputs) do
    if output.requires_grad then
      table.insert(request.outputs, output)
      table.insert(request.gradients, vectors[position])
    end
  end
  local results = #request.outputs > 0 and backward_pass.run(request) or {}
  for position, input in ipairs(inputs) do
    results[position] = results[position] and results[position]:to_dense() or operators.zeros_like(input)
  end
  return results
end

---@param call ddp.autograd.Evaluation
---@return ddp.Tensor[]
local function recorded_gradients(call)
  call.check:that("the shape of what func returns", call.output.shape, call.output:numel() == 1, "that of one element")
  return gradients({ call.output }, { operators.ones_like(call.output) }, call.inputs, true)
end

---@param call ddp.autograd.Evaluation
---@param list any[]
---@return any
local function like_inputs(call, list)
  return call.is_list and list or list[1]
end

---@param call ddp.autograd.Evaluation
---@return ddp.Tensor
local function returned_output(call)
  return call.create_graph and call.output or call.output:detach()
end

--- Takes a backward pass for each element of the output.
---@param call ddp.autograd.Evaluation
---@param output ddp.Tensor
---@return any
local function jacobians(call, output)
  local count, rows, results = output:numel(), {}, {}
  local positions = operators.arange(1, count, 1, "int64", output.device):view(output.shape)
  for element = 1, count do
    rows[element] = gradients({ output }, { positions:eq(element):to(output.dtype) }, call.inputs, call.create_graph)
  end
  for position, input in ipairs(call.inputs) do
    local own, shape = {}, { unpack(output.shape) }
    for element, row in ipairs(rows) do
      own[element] = row[position]
    end
    table.move(input.shape, 1, input:dim(), #shape + 1, shape)
    results[position] = count > 0 and operators.stack(own):reshape(shape) or input:new_zeros(shape)
  end
  return like_inputs(call, results)
end

--- The vectors that go with some tensors. One of a single element needs none.
---@param call ddp.autograd.Evaluation
---@param given any
---@param tensors ddp.Tensor[]
---@return ddp.Tensor[]
local function vectors_for(call, given, tensors)
  if type(given) == "nil" and #tensors == 1 and tensors[1]:numel() == 1 then
    return { operators.ones_like(tensors[1]) }
  end
  local vectors = real_tensors(call.check, "v", given)
  call.check:that("the number of tensors in v", #vectors, #vectors == #tensors, tostring(#tensors))
  for position, vector in ipairs(vectors) do
    local shape = tensors[position].shape
    call.check:that("the shape of v", vector.shape, vector.shape == shape, tostring(shape))
  end
  return vectors
end

local MATRIX_ARGUMENTS = { "func", "inputs", "create_graph" }
local PRODUCT_ARGUMENTS = { "func", "inputs", "v", "create_graph" }

--- jacobian(func, inputs, create_graph = false): the derivative of each element of func's result by each element of an
--- input. Its shape is the result's, and then the input's.
---@param ... any
---@return any
function functional.jacobian(...)
  local func, inputs, create_graph = arguments.parse("jacobian", MATRIX_ARGUMENTS, ...)
  return (
    mode.enable_grad(function()
      local call = evaluate("jacobian", func, inputs, create_graph)
      return jacobians(call, call.output)
    end)
  )
end

--- hessian(func, inputs, create_graph = false): the second derivatives of a function that returns one element. For a
--- list of inputs, it is a list of lists of blocks.
---@param ... any
---@return any
function functional.hessian(...)
  local func, inputs, create_graph = arguments.parse("hessian", MATRIX_ARGUMENTS, ...)
  return (
    mode.enable_grad(function()
      local call, blocks = evaluate("hessian", func, inputs, create_graph), {}
      for position, gradient in ipairs(recorded_gradients(call)) do
        blocks[position] = jacobians(call, gradient)
      end
      return like_inputs(call, blocks)
    end)
  )
end

--- vjp(func, inputs, v?, create_graph = false): returns func's result, and v times its Jacobian.
---@param ... any
---@return ddp.Tensor, any
function functional.vjp(...)
  local func, inputs, v, create_graph = arguments.parse("vjp", PRODUCT_ARGUMENTS, ...)
  return mode.enable_grad(function()
    local call = evaluate("vjp", func, inputs, create_graph)
    local products = gradients({ call.output }, vectors_for(call, v, { call.output }), call.inputs, call.create_graph)
    return returned_output(call), like_inputs(call, products)
  end)
end

--- jvp(func, inputs, v?, create_graph = false): returns func's result, and its Jacobian times v. It takes two backward
--- passes.
---@param ... any
---@return ddp.Tensor, ddp.Tensor
function functional.jvp(...)
  local func, inputs, v, create_graph = arguments.parse("jvp", PRODUCT_ARGUMENTS, ...)
  return mode.enable_grad(function()
    local call = evaluate("jvp", func, inputs, create_graph)
    local vectors = vectors_for(call, v, call.inputs)
    -- The gradients are linear in this, so its value does not matter.
    local cotangent = operators.zeros_like(call.output):requires_grad_(call.output.requires_grad)
    local transposed = gradients({ call.output }, { cotangent }, call.inputs, true)
    return returned_output(call), gradients(transposed, vectors, { cotangent }, call.create_graph)[1]
  end)
end

--- hvp(func, inputs, v?, create_graph = false): returns func's one element, and its Hessian times v.
---@param ... any
---@return ddp.Tensor, any
function functional.hvp(...)
  local func, inputs, v, create_graph = arguments.parse("hvp", PRODUCT_ARGUMENTS, ...)
  return mode.enable_grad(function()
    local call = evaluate("hvp", func, inputs, create_graph)
    local vectors = vectors_for(call, v, call.inputs)
    local products = gradients(recorded_gradients(call), vectors, call.inputs, call.create_graph)
    return returned_output(call), like_inputs(call, products)
  end)
end

return functional
