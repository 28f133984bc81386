--- Our side of `scripts/bench --operators`, which pytorch_operators.py mirrors.
local ddp = require("ddp")

local timing = {}

local NAMES = { ddp = ddp, nn = ddp.nn, F = ddp.nn.functional }

function NAMES.constant(...)
  return ddp.randn({ ... })
end

function NAMES.real(...)
  return ddp.randn({ ... }):requires_grad_()
end

function NAMES.positive(...)
  return (ddp.rand({ ... }) * 4 + 0.1):requires_grad_()
end

function NAMES.definite(...)
  local square = ddp.randn({ ... })
  return (square:matmul(square.mT) / square:size(-1) + ddp.eye(square:size(-1))):requires_grad_()
end

function NAMES.mask(...)
  return ddp.rand({ ... }):lt(0.5)
end

function NAMES.index(limit, ...)
  return ddp.randint(1, limit, { ... })
end

--- A result may be deferred until something reads it.
---@param x ddp.Tensor?
local function read_one_element(x)
  if x then
    x = x:detach()
    for _ = 1, x:dim() do
      x = x:select(1, 1)
    end
    x:item()
  end
end

--- Makes a case's inputs.
---@param inputs string
---@param expression string
---@return integer elements of its first result
---@return function[] passes forward, and backward if there is a gradient
function timing.prepare(inputs, expression)
  local names, leaves = setmetatable({}, { __index = NAMES }), {}
  assert(load(inputs, "=inputs", "t", names))()
  for _, value in pairs(names) do
    for _, leaf in ipairs(ddp.is_tensor(value) and { value } or value:parameters()) do
      leaves[#leaves + 1] = leaf.requires_grad and leaf or nil
    end
  end
  local call = assert(load(("return (%s)"):format(expression), "=expression", "t", names))
  local result = call()
  local grad = result.requires_grad and ddp.randn_like(result)
  local function forward()
    read_one_element(call())
  end
  local function backward()
    local options = { grad_outputs = grad, retain_graph = true, allow_unused = true }
    for _, found in pairs({ ddp.autograd.grad(result, leaves, options) }) do
      read_one_element(found)
    end
  end
  return result:numel(), { forward, grad and backward or nil }
end

--- The mean CPU time of a call, over at least so many seconds. It includes freeing the results.
---@param call function
---@param seconds number
---@return number
function timing.seconds_per_call(call, seconds)
  local calls, start = 0, os.clock()
  while true do
    call()
    calls = calls + 1
    local spent = os.clock() - start
    if spent >= seconds then
      return spent / calls
    end
  end
end

return timing
