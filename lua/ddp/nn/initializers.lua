--- nn.init: each function fills a tensor in place, outside the graph, and returns it.
local arguments = require("ddp.arguments")
local checks = require("ddp.checks")
local ddp = require("ddp")

local init = {}

local HUGE = math.huge
local GAINS = { sigmoid = 1, linear = 1, tanh = 5 / 3, relu = math.sqrt(2), selu = 3 / 4 }
for dims = 1, 3 do
  GAINS[("conv%dd"):format(dims)], GAINS[("conv_transpose%dd"):format(dims)] = 1, 1
end

---@param check ddp.Checks
---@param nonlinearity any
---@param slope any
---@return number
local function gain_of(check, nonlinearity, slope)
  if nonlinearity == "leaky_relu" then
    return math.sqrt(2 / (1 + check:number("the negative slope", slope, -HUGE, HUGE, 0.01) ^ 2))
  end
  local expected = '"linear", "conv2d", "sigmoid", "tanh", "relu", "leaky_relu" or "selu"'
  return GAINS[check:that("nonlinearity", nonlinearity, GAINS[nonlinearity], expected)]
end

--- calculate_gain(nonlinearity, param)
---@param ... any
---@return number
function init.calculate_gain(...)
  return gain_of(checks("calculate_gain"), arguments.parse("calculate_gain", { "nonlinearity", "param" }, ...))
end

---@param check ddp.Checks
---@param tensor ddp.Tensor
---@return integer fan_in
---@return integer fan_out
local function fans(check, tensor)
  local shape, window = tensor.shape, 1
  check:that("the tensor's number of dimensions", #shape, #shape >= 2, "at least 2")
  for dim = 3, #shape do
    window = window * shape[dim]
  end
  -- An empty tensor has nothing to fill, but its bounds must still be finite.
  return math.max(shape[2] * window, 1), math.max(shape[1] * window, 1)
end

--- Declares init[name](tensor, ...), where `names` are the arguments after the tensor.
---@param name string
---@param names string[]
---@param fill fun(check: ddp.Checks, tensor: ddp.Tensor, ...: any)
local function initializer(name, names, fill)
  local check, all_names = checks(name), { "tensor", unpack(names) }
  init[name] = function(...)
    local values = { arguments.parse(name, all_names, ...) }
    check:tensor("tensor", values[1])
    ddp.no_grad(function()
      fill(check, unpack(values, 1, #all_names))
    end)
    return values[1]
  end
end

initializer("zeros_", {}, function(_, tensor)
  tensor:zero_()
end)

initializer("ones_", {}, function(_, tensor)
  tensor:fill_(1)
end)

initializer("constant_", { "val" }, function(check, tensor, val)
  tensor:fill_(check:that("val", val, type(val) == "number", "a number"))
end)

initializer("eye_", {}, function(check, tensor)
  check:that("the tensor's number of dimensions", tensor:dim(), tensor:dim() == 2, "2")
  tensor:copy_(ddp.eye(tensor:size(1), tensor:size(2)))
end)

initializer("uniform_", { "a", "b" }, function(check, tensor, a, b)
  a = check:number("a", a, -HUGE, HUGE, 0)
  tensor:uniform_(a, check:number("b", b, a, HUGE, 1))
end)

initializer("normal_", { "mean", "std" }, function(check, tensor, mean, std)
  tensor:normal_(check:number("mean", mean, -HUGE, HUGE, 0), check:number("std", std, 0, HUGE, 1))
end)

--- Declares FAMILY_uniform_ and FAMILY_normal_, which draw with one standard deviation.
---@param family string
---@param names string[]
---@param deviation fun(check: ddp.Checks, tensor: ddp.Tensor, ...: any): number
local function scaled_initializers(family, names, deviation)
  initializer(family .. "_uniform_", names, function(check, tensor, ...)
    local bound = math.sqrt(3) * deviation(check, tensor, ...)
    tensor:uniform_(-bound, bound)
  end)
  initializer(family .. "_normal_", names, function(check, tensor, ...)
    tensor:normal_(0, deviation(check, tensor, ...))
  end)
end

scaled_initializers("xavier", { "gain" }, function(check, tensor, gain)
  local fan_in, fan_out = fans(check, tensor)
  return check:number("gain", gain, 0, HUGE, 1) * math.sqrt(2 / (fan_in + fan_out))
end)

scaled_initializers("kaiming", { "a", "mode", "nonlinearity" }, function(check, tensor, a, mode, nonlinearity)
  local fan_in, fan_out = fans(check, tensor)
  local fan = check:choice("mode", mode, { "fan_in", "fan_out" }, "fan_in") == "fan_in" and fan_in or fan_out
  return gain_of(check, nonlinearity or "leaky_relu", a or 0) / math.sqrt(fan)
end)

return init
