--- First values for parameters. Each function fills a tensor in place, outside the graph, and returns it.
local arguments = require("ddp.internal.arguments")
local autocast = require("ddp.tensor.autocast")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local generators = require("ddp.internal.generator")
local operators = require("ddp.internal.operators")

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

--- calculate_gain(nonlinearity, param?): the factor by which to widen the first weights before this activation. `param`
--- is the slope of "leaky_relu".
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
  ---@param ... any
  ---@return ddp.Tensor
  init[name] = function(...)
    local values = { arguments.parse(name, all_names, ...) }
    check:tensor("tensor", values[1])
    ddp.no_grad(function()
      fill(check, unpack(values, 1, #all_names))
    end)
    return values[1]
  end
end

--- The same for one that draws. It takes a `generator` last, which `fill` is given first.
---@param name string
---@param names string[]
---@param fill fun(check: ddp.Checks, tensor: ddp.Tensor, generator: ddp.Generator?, ...: any)
local function random_initializer(name, names, fill)
  local all_names = { unpack(names) }
  all_names[#names + 1] = "generator"
  initializer(name, all_names, function(check, tensor, ...)
    fill(check, tensor, generators.checked(check, (select(#all_names, ...))), ...)
  end)
end

--- Has a scratch tensor draw from the stream that `tensor` would: a parameter's is the same on all ranks.
---@param scratch ddp.Tensor
---@param tensor ddp.Tensor
---@return ddp.Tensor
local function drawing_as(scratch, tensor)
  return tensor.is_parameter and operators._make_parameter(scratch, false) or scratch
end

--- nn.init.zeros_(tensor): fills with 0.
initializer("zeros_", {}, function(_, tensor)
  tensor:zero_()
end)

--- nn.init.ones_(tensor): fills with 1.
initializer("ones_", {}, function(_, tensor)
  tensor:fill_(1)
end)

--- nn.init.constant_(tensor, val): fills with `val`.
initializer("constant_", { "val" }, function(check, tensor, val)
  tensor:fill_(check:that("val", val, type(val) == "number", "a number"))
end)

--- nn.init.eye_(tensor): makes a matrix the identity.
initializer("eye_", {}, function(check, tensor)
  check:that("the tensor's number of dimensions", tensor:dim(), tensor:dim() == 2, "2")
  tensor:copy_(ddp.eye(tensor:size(1), tensor:size(2)))
end)

--- nn.init.uniform_(tensor, a = 0, b = 1, generator?): draws uniformly between `a` and `b`.
random_initializer("uniform_", { "a", "b" }, function(check, tensor, generator, a, b)
  a = check:number("a", a, -HUGE, HUGE, 0)
  tensor:uniform_(a, check:number("b", b, a, HUGE, 1), generator)
end)

--- nn.init.normal_(tensor, mean = 0, std = 1, generator?): draws from a normal distribution.
random_initializer("normal_", { "mean", "std" }, function(check, tensor, generator, mean, std)
  tensor:normal_(check:number("mean", mean, -HUGE, HUGE, 0), check:number("std", std, 0, HUGE, 1), generator)
end)

--- nn.init.trunc_normal_(tensor, mean = 0, std = 1, a = -2, b = 2, generator?): a normal distribution within [a, b].
--- The bounds are values, not multiples of std.
random_initializer("trunc_normal_", { "mean", "std", "a", "b" }, function(check, tensor, generator, mean, std, a, b)
  check:that("the tensor's dtype", tensor.dtype, tensor:is_floating_point(), "floating-point")
  mean, std = check:number("mean", mean, -HUGE, HUGE, 0), check:number("std", std, 0, HUGE, 1)
  check:that("std", std, std > 0, "above 0")
  a = a == -HUGE and a or check:number("a", a, -HUGE, HUGE, -2)
  b = b == HUGE and b or check:number("b", b, a, HUGE, 2)
  local scale, inside = std * math.sqrt(2), 1 - 2 ^ -50
  local bounds = (ddp.tensor({ a - mean, b - mean }, { dtype = "float64", device = "cpu" }) / scale):erf():tolist()
  local draws = drawing_as(ddp.empty_like(tensor, "float64"), tensor):uniform_(0, 1, generator)
      * (bounds[2] - bounds[1])
    + bounds[1]
  tensor:copy_((draws:clamp(-inside, inside):erfinv() * scale + mean):clamp(a, b))
end)

---@param basis ddp.Tensor
local function orthonormalize_rows(basis)
  for position = 1, basis:size(1) do
    local vector, earlier = basis[position], basis:narrow(1, 1, position - 1)
    -- The second pass removes what rounding left in the first.
    for _ = 1, 2 do
      vector:sub_(earlier:matmul(vector):matmul(earlier))
    end
    vector:div_(vector:norm())
  end
end

--- nn.init.orthogonal_(tensor, gain = 1, generator?): orthonormal rows, or columns if there are fewer of those, by
--- Gram-Schmidt on normal draws.
random_initializer("orthogonal_", { "gain" }, function(check, tensor, generator, gain)
  check:that("the tensor's dtype", tensor.dtype, tensor:is_floating_point(), "floating-point")
  check:that("the tensor's number of dimensions", tensor:dim(), tensor:dim() >= 2, "at least 2")
  gain = check:number("gain", gain, -HUGE, HUGE, 1)
  if tensor:numel() == 0 then
    return
  end
  local rows, columns = tensor:size(1), tensor:numel() / tensor:size(1)
  local options = { dtype = tensor.dtype == "float64" and "float64" or "float32", device = tensor.device }
  local basis = ddp.empty({ math.min(rows, columns), math.max(rows, columns) }, options)
  basis = drawing_as(basis, tensor):normal_(0, 1, generator)
  autocast.run(false, orthonormalize_rows, basis)
  tensor:copy_((rows > columns and basis:t() or basis):reshape(tensor.shape) * gain)
end)

--- Declares FAMILY_uniform_ and FAMILY_normal_, which draw with one standard deviation.
---@param family string
---@param names string[]
---@param deviation fun(check: ddp.Checks, tensor: ddp.Tensor, ...: any): number
local function scaled_initializers(family, names, deviation)
  random_initializer(family .. "_uniform_", names, function(check, tensor, generator, ...)
    local bound = math.sqrt(3) * deviation(check, tensor, ...)
    tensor:uniform_(-bound, bound, generator)
  end)
  random_initializer(family .. "_normal_", names, function(check, tensor, generator, ...)
    tensor:normal_(0, deviation(check, tensor, ...), generator)
  end)
end

--- nn.init.xavier_uniform_(tensor, gain = 1, generator?): draws uniformly, with a deviation of
--- gain * sqrt(2 / (fan_in + fan_out)).

--- nn.init.xavier_normal_(tensor, gain = 1, generator?): draws normally, with a deviation of
--- gain * sqrt(2 / (fan_in + fan_out)).
scaled_initializers("xavier", { "gain" }, function(check, tensor, gain)
  local fan_in, fan_out = fans(check, tensor)
  return check:number("gain", gain, 0, HUGE, 1) * math.sqrt(2 / (fan_in + fan_out))
end)

--- nn.init.kaiming_uniform_(tensor, a = 0, mode = "fan_in", nonlinearity = "leaky_relu", generator?): draws
--- uniformly, with a deviation of the nonlinearity's gain over sqrt(fan). `a` is the slope of "leaky_relu".

--- nn.init.kaiming_normal_(tensor, a = 0, mode = "fan_in", nonlinearity = "leaky_relu", generator?): draws
--- normally, with a deviation of the nonlinearity's gain over sqrt(fan). `a` is the slope of "leaky_relu".
scaled_initializers("kaiming", { "a", "mode", "nonlinearity" }, function(check, tensor, a, mode, nonlinearity)
  local fan_in, fan_out = fans(check, tensor)
  local fan = check:choice("mode", mode, { "fan_in", "fan_out" }, "fan_in") == "fan_in" and fan_in or fan_out
  return gain_of(check, nonlinearity or "leaky_relu", a or 0) / math.sqrt(fan)
end)

return init
