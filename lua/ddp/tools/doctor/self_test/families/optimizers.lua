--- The optimisers' kernels and gradient clipping, on more tensors than one launch takes.
local ddp = require("ddp")
local inputs = require("ddp.tools.doctor.self_test.inputs")
local nn = require("ddp.nn")
local optim = require("ddp.optim")

local normal = inputs.normal

local STEPS, SMALL_TENSORS = 3, 66

--- Steps are as large as the parameters, so that an error in them shows. `eps` keeps them smooth near a gradient of 0.
local CASES = {
  { "SGD", { lr = 0.5, momentum = 0.9, nesterov = true, weight_decay = 0.1 } },
  { "Adam", { lr = 0.5, eps = 0.1, amsgrad = true, weight_decay = 0.1, maximize = true } },
  { "AdamW", { lr = 0.5, eps = 0.1, weight_decay = 0.2 }, SMALL_TENSORS },
  { "RMSprop", { lr = 0.1, eps = 0.1, momentum = 0.5, centered = true } },
  { "Adagrad", { lr = 0.5, eps = 0.1 } },
}

--- One long piece and `count` short ones, on the same memory.
---@param x ddp.Tensor
---@param count integer
---@return ddp.Tensor[]
local function pieces(x, count)
  local list = { x:narrow(1, 1, x:size(1) - 3 * count) }
  for position = 1, count do
    list[position + 1] = x:narrow(1, x:size(1) - 3 * position + 1, 3)
  end
  return list
end

---@param values ddp.Tensor
---@param gradients ddp.Tensor
---@param count integer
---@return ddp.Tensor[]
local function parameters_of(values, gradients, count)
  local parameters, grads = pieces(values, count), pieces(gradients, count)
  for position, piece in ipairs(parameters) do
    parameters[position] = piece:clone():requires_grad_()
    parameters[position].grad = grads[position]:clone()
  end
  return parameters
end

---@param add ddp.doctor.Add
---@param multiprocessors integer
return function(add, multiprocessors)
  local length = 1100 * multiprocessors + 1
  for _, case in ipairs(CASES) do
    local name, settings, count = case[1], case[2], case[3] or 1
    add(name, { normal({ length }), normal({ STEPS, length }) }, function(values, gradients)
      local parameters = parameters_of(values, gradients[1], count)
      local optimizer = optim[name](parameters, settings)
      for step = 1, STEPS do
        for position, grad in ipairs(pieces(gradients[step], count)) do
          parameters[position].grad:copy_(grad)
        end
        optimizer:step()
      end
      return ddp.cat(parameters)
    end, { gradients = false, precisions = count > 1 and "float32 bfloat16" or nil })
  end
  add("clipping", { normal({ 4 * length }) }, function(gradients)
    local parameters = parameters_of(gradients, gradients, 2)
    return nn.utils.clip_grad_norm_(parameters, 10), parameters[1].grad, parameters[3].grad
  end, { gradients = false })
end
