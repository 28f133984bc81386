--- Every pointwise formula, on tensors too small to be fused, and then each way that a kernel reads memory.
local ddp = require("ddp")
local functional = require("ddp.nn").functional
local inputs = require("ddp.tools.doctor.self_test.inputs")

local normal, uniform = inputs.normal, inputs.uniform

--- A multiple of every vector's length.
local SHAPE = { 3, 32 }

--- From this many elements on, vectors are used even if a tail is left.
local WITH_TAIL = 2 ^ 16 + 3

--- The operators of one argument, with a range in which they are defined and well conditioned.
local UNARY = {
  { -3, 3, ddp, "neg abs sign exp exp2 expm1 sin cos tanh sigmoid erf erfc floor ceil trunc round frac relu" },
  { -3, 3, ddp, "atan sinh cosh asinh sinc square" },
  {
    -4,
    4,
    functional,
    "gelu silu logsigmoid softsign softplus elu selu mish hardsigmoid hardswish leaky_relu hardtanh",
  },
  { 0.2, 4, ddp, "log log2 log1p sqrt rsqrt reciprocal lgamma digamma" },
  { 0.1, 0.9, ddp, "tan asin acos atanh erfinv logit" },
  { 1.5, 4, ddp, "acosh" },
}

local BINARY = "add sub mul div pow maximum minimum atan2 hypot copysign logaddexp xlogy xlog1py"
local COMPARISONS = "eq ne lt le gt ge logical_and logical_or logical_xor isclose"
local OF_INTEGERS =
  "add mul fmod remainder floor_divide bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"

---@param names string
---@return fun(x: ddp.Tensor, y: ddp.Tensor): ...
local function each_of(names)
  return function(x, y)
    local results = {}
    for name in names:gmatch("%S+") do
      results[#results + 1] = ddp[name](x, y)
    end
    return unpack(results)
  end
end

---@param add ddp.doctor.Add
local function add_formulas(add)
  for _, row in ipairs(UNARY) do
    local low, high, library, names = unpack(row --[[@as table]])
    for name in names:gmatch("%S+") do
      add(name, { uniform(SHAPE, low, high) }, library[name])
    end
  end
  local x, y = uniform(SHAPE, 0.5, 3), uniform(SHAPE, 0.5, 2)
  for name in BINARY:gmatch("%S+") do
    add(name, { x, y }, ddp[name])
  end
  add(
    "division with a remainder",
    { normal(SHAPE, 4), y },
    each_of("fmod remainder floor_divide"),
    { gradients = false }
  )
  add("comparisons", { x, y }, function(a, b)
    return each_of(COMPARISONS)(a:floor(), b:floor())
  end, { gradients = false })
  add("integers", { inputs.indices(SHAPE, 1000), inputs.indices(SHAPE, 9) }, function(a, b)
    return ddp.div(a - 500, b, { rounding_mode = "trunc" }), each_of(OF_INTEGERS)(a - 500, b)
  end, { precisions = "float32" })
  add("three operands", { x, y, y, inputs.mask(SHAPE) }, function(a, b, c, mask)
    return a:addcmul(b, c, 0.5), a:addcdiv(b, c, 2), a:lerp(b, c), a:add(b, 3), ddp.where(mask, a, b), a:clamp(1, 2)
  end)
  add("gelu by tanh, and polygamma", { x }, function(a)
    return functional.gelu(a - 2, "tanh"), ddp.polygamma(1, a)
  end)
  add("infinities and NaN", { normal(SHAPE) }, function(a)
    local odd = a:trunc() / 0
    return odd,
      odd:isnan(),
      odd:isfinite():logical_not(),
      odd:nan_to_num(1, 2, 3),
      odd:exp(),
      odd:tanh(),
      odd:maximum(a),
      odd:amax(2)
  end, { gradients = false })
end

---@param add ddp.doctor.Add
return function(add)
  add_formulas(add)
  add("vectors and a tail", { normal({ WITH_TAIL }), normal({ WITH_TAIL }) }, ddp.mul, { gradients = false })
  add("unaligned memory", { normal({ 1001 }), normal({ 1000 }) }, function(x, y)
    return x:narrow(1, 2, 1000) * y
  end)
  add(
    "broadcasting and strides",
    { normal({ 5, 9, 16 }), normal({ 16 }), normal({ 9, 5, 1 }) },
    function(x, row, column)
      return x + row, x * column:transpose(1, 2)
    end
  )
  add("in place", { normal(SHAPE), normal(SHAPE) }, function(x, y)
    return x:clone():mul_(y):add_(1):tanh_()
  end)
end
