local ddp = require("ddp")
local device = require("spec.support").device
local ffi = require("ffi")

ffi.cdef([[
  double reference_erf(double) asm("erf");
  double reference_log1p(double) asm("log1p");
  double reference_expm1(double) asm("expm1");
  double reference_erfc(double) asm("erfc");
  double reference_exp2(double) asm("exp2");
  double reference_asinh(double) asm("asinh");
  double reference_acosh(double) asm("acosh");
  double reference_atanh(double) asm("atanh");
  double reference_hypot(double, double) asm("hypot");
  double reference_fmod(double, double) asm("fmod");
  double reference_pow(double, double) asm("pow");
]])

local SPECIAL = { 0, -1 / math.huge, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1e-40, 1e30, -1e30, math.huge, -math.huge, 0 / 0 }
local MOST_ULPS = 3

local function as_float(value)
  return ffi.new("float[1]", value)[0]
end

local function floats(values)
  return ddp.tensor(values, { dtype = "float32", device = device })
end

--- The error in units of float32's last place.
local function ulps(actual, exact)
  local rounded = as_float(exact)
  if rounded ~= rounded or actual ~= actual then
    return rounded ~= rounded and actual ~= actual and 0 or math.huge
  elseif exact == 0 or math.abs(rounded) == math.huge then
    return actual == rounded and 1 / actual == 1 / rounded and 0 or math.huge
  end
  return math.abs(actual - exact) / 2 ^ (math.max(select(2, math.frexp(exact)), -125) - 24)
end

--- Half of them of ordinary size, and half from the whole range of floats.
local function samples(count)
  local values = {}
  for i = 1, count do
    local scale = i % 2 == 0 and 2 ^ math.random(-149, 127) or 2 ^ math.random(-1, 6)
    values[i] = as_float(SPECIAL[i] or (math.random() * 2 - 1) * scale)
  end
  return values
end

describe("float32", function()
  before_each(function()
    math.randomseed(1)
  end)

  local references = {
    exp = math.exp,
    expm1 = ffi.C.reference_expm1,
    exp2 = ffi.C.reference_exp2,
    log = math.log,
    log1p = ffi.C.reference_log1p,
    sin = math.sin,
    cos = math.cos,
    tanh = math.tanh,
    erf = ffi.C.reference_erf,
    sqrt = math.sqrt,
    sigmoid = function(x)
      -- As in PyTorch, it is 0 once the exponential overflows.
      return as_float(math.exp(-x)) == math.huge and 0 or 1 / (1 + math.exp(-x))
    end,
  }
  for name, reference in pairs(references) do
    it(name .. " is within 3 ulps of the C library's double, at special values too", function()
      local inputs = samples(20000)
      for i, actual in ipairs(ddp[name](floats(inputs)):tolist()) do
        if ulps(actual, reference(inputs[i])) > MOST_ULPS then
          error(("%s(%.9g) is %.9g, expected %.9g"):format(name, inputs[i], actual, reference(inputs[i])))
        end
      end
    end)
  end

  it("the special functions are within 8 ulps, and fmod is exact", function()
    local C, first, second = ffi.C, samples(10000), {}
    for i, value in ipairs(samples(#first + #SPECIAL)) do
      second[i - #SPECIAL] = i > #SPECIAL and value or nil
    end
    for _, a in ipairs(SPECIAL) do
      for _, b in ipairs(SPECIAL) do
        first[#first + 1], second[#second + 1] = as_float(a), as_float(b)
      end
    end
    local unary = { tan = math.tan, asin = math.asin, acos = math.acos, atan = math.atan, sinh = math.sinh }
    unary.cosh, unary.asinh, unary.acosh, unary.atanh =
      math.cosh, C.reference_asinh, C.reference_acosh, C.reference_atanh
    unary.erfc = C.reference_erfc
    local binary = { atan2 = math.atan2, hypot = C.reference_hypot, fmod = C.reference_fmod }
    for _, functions in ipairs({ unary, binary }) do
      for name, reference in pairs(functions) do
        for i, actual in ipairs(ddp[name](floats(first), binary[name] and floats(second)):tolist()) do
          local exact = binary[name] and reference(first[i], second[i]) or reference(first[i])
          if ulps(actual, exact) > (name == "fmod" and 0 or 8) then
            error(("%s(%.9g, %.9g) is %.9g, expected %.9g"):format(name, first[i], second[i], actual, exact))
          end
        end
      end
    end
  end)

  it("sin and cos keep their digits next to their zeros, whatever the neighbouring angles", function()
    local angles = {}
    for quarter = 0, 9000 do
      angles[#angles + 1] = as_float(quarter * math.pi / 2)
    end
    local mixed = ddp.stack({ floats(angles), floats(angles) + 1e20 }, 2)
    for _, name in ipairs({ "sin", "cos" }) do
      local results = ddp[name](floats(angles))
      for i, actual in ipairs(results:tolist()) do
        if ulps(actual, math[name](angles[i])) > MOST_ULPS or math.abs(actual) > 1 then
          error(("%s(%.9g) is %.9g, expected %.9g"):format(name, angles[i], actual, math[name](angles[i])))
        end
      end
      local beside_far = ddp[name](mixed)
      assert.equal(results[1]:item(), beside_far:tolist()[1][1]) -- Reading computes all of it.
      assert.is_true(beside_far:select(2, 1):equal(results))
    end
    assert.equal(1, floats({ 0 }):cos():item())
  end)

  it("gelu is within 3e-7 of the C library's, relatively above 1, and reaches its limits", function()
    local inputs = samples(4000)
    for i, actual in ipairs(ddp.nn.functional.gelu(floats(inputs)):tolist()) do
      local x = inputs[i]
      local exact = x == -math.huge and 0 or x * ffi.C.reference_erfc(-x / math.sqrt(2)) / 2
      local is_close = actual == exact
        or math.abs(actual - exact) <= 3e-7 * math.min(math.abs(x), math.max(x, 1)) + 1e-44
      if not is_close and (x == x or actual == actual) then
        error(("gelu(%.9g) is %.9g, expected %.9g"):format(x, actual, exact))
      end
    end
  end)

  it("activations and their gradients have the same bits in long tensors as in short ones", function()
    local F = ddp.nn.functional
    local function gelu_by_tanh(x)
      return F.gelu(x, "tanh")
    end
    local function logistic_loss(x)
      return F.binary_cross_entropy_with_logits(x, x:detach():cos():abs(), { reduction = "none" })
    end
    local function with_gradient(activation, x)
      x = x:clone():requires_grad_()
      local y = activation(x)
      y:backward(x:detach())
      return ddp.stack({ y:detach(), x.grad }, 2)
    end
    local x = ddp.linspace(-7, 7, 512, { dtype = "float32", device = device })
    for i, activation in ipairs({ F.gelu, gelu_by_tanh, F.silu, F.mish, logistic_loss }) do
      local pieces = {}
      for k, piece in ipairs(x:split(23)) do
        pieces[k] = with_gradient(activation, piece)
      end
      assert.is_true(ddp.cat(pieces):equal(with_gradient(activation, x)), i)
    end
  end)

  it("erfinv undoes erf, far into the tails", function()
    local x = ddp.linspace(-3.5, 3.5, 1001, { dtype = "float64", device = device })
    assert.is_true(x:erf():erfinv():allclose(x, 1e-10, 1e-15))
    assert.is_true(x:erf():float():erfinv():allclose(x:erf():float():double():erfinv(), 1e-6, 0))
  end)

  it("pow is so too, for every pair of special values", function()
    local bases, powers = samples(20000), {}
    for i = 1, #bases do
      powers[i] = i % 3 == 0 and math.random(-9, 9) or as_float(math.random() * 8 - 4)
    end
    for _, base in ipairs(SPECIAL) do
      for _, power in ipairs(SPECIAL) do
        bases[#bases + 1], powers[#powers + 1] = as_float(base), as_float(power)
      end
    end
    for i, actual in ipairs(floats(bases):pow(floats(powers)):tolist()) do
      local exact = ffi.C.reference_pow(bases[i], powers[i])
      if ulps(actual, exact) > MOST_ULPS then
        error(("%.9g ^ %.9g is %.9g, expected %.9g"):format(bases[i], powers[i], actual, exact))
      end
    end
  end)

  it("pow with a small whole or half number is within an ulp for each factor, and has that gradient", function()
    local bases = samples(600)
    for power = -8.5, 8.5, 0.5 do
      for i, actual in ipairs(floats(bases):pow(power):tolist()) do
        -- PyTorch takes these two as roots, which differ from C's pow at -0 and -infinity.
        local exact = math.abs(power) == 0.5 and math.sqrt(bases[i]) ^ (2 * power)
          or ffi.C.reference_pow(bases[i], power)
        local is_subnormal = exact ~= 0 and math.abs(exact) < 2 ^ -126 and math.abs(actual) < 2 ^ -126
        if not is_subnormal and ulps(actual, exact) > math.max(MOST_ULPS, math.abs(power)) then
          error(("%.9g ^ %g is %.9g, expected %.9g"):format(bases[i], power, actual, exact))
        end
      end
      local x = floats({ 0.3, 1, 2.5 }):requires_grad_()
      x:pow(power):sum():backward()
      local slopes = floats({ 0.3 ^ (power - 1), 1, 2.5 ^ (power - 1) }) * power
      assert.is_true(x.grad:allclose(slopes, 1e-5, 0), power)
      local narrow = x:detach():to("bfloat16")
      assert.is_true(narrow:pow(power):equal(narrow:float():pow(power):to("bfloat16")), power)
    end
  end)
end)
