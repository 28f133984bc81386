-- usage: ddp-lua --device cuda fusion_samples.lua formulas|layouts|reductions
-- Runs programs operator by operator, interpreted and compiled, and demands the same bits. Compiling is slow, so each
-- program covers much.
local ddp = require("ddp")
local ffi = require("ffi")
local fusion = require("spec.support.fusion")
local tensors = require("spec.support.tensors")

ffi.cdef("int setenv(const char *name, const char *value, int replaces);")

ffi.C.setenv("DDP_COMPILE_AFTER", "1000000000", 1)

local F = ddp.nn.functional

local function results_of(mode, compile_after, program, inputs)
  ffi.C.setenv("DDP_COMPILE_AFTER", tostring(compile_after), 1)
  return mode(function()
    local results = { program(unpack(inputs)) }
    for i, result in ipairs(results) do
      results[i] = result:detach():cpu()
    end
    return results
  end)
end

local function assert_same_bits(actual, expected, name, way)
  for i, wanted in ipairs(expected) do
    assert(wanted:isfinite():all():item(), ("%s: result %d hides its errors in NaN"):format(name, i))
    assert(actual[i]:equal(wanted), ("%s: result %d differs when it is %s"):format(name, i, way))
  end
end

-- They are compiled at the end, since a kernel would then serve the samples after it too.
local samples = {}

local function check(name, program, ...)
  local expected = results_of(fusion.of_nothing, 1e9, program, { ... })
  assert_same_bits(results_of(fusion.of_everything, 1e9, program, { ... }), expected, name, "interpreted")
  table.insert(samples, { name = name, program = program, inputs = { ... }, expected = expected })
  return expected
end

local groups = {}

local UNARY = [[neg abs sign exp expm1 log log1p sqrt rsqrt sin cos tanh sigmoid erf floor ceil trunc round relu isnan
  isfinite logical_not nan_to_num exp2 tan asin acos atan sinh cosh asinh atanh sinc logit erfc erfinv lgamma digamma]]
local BINARY = [[sub mul div pow maximum minimum eq ne lt le gt ge isclose atan2 hypot copysign logaddexp xlogy fmod
  remainder floor_divide]]
local ACTIVATIONS = "gelu silu logsigmoid softsign elu mish hardsigmoid hardswish softplus leaky_relu hardtanh relu"

function groups.formulas()
  local function all_forward(x, y)
    local total = (x + 1):acosh():addcmul(x, y):addcdiv(x, y):lerp(x, y):add(y, 3):clamp(-9, 9)
    total = ddp.where(x:gt(0.5):logical_xor(y:gt(0.5)):logical_or(x:lt(0.2):logical_and(y:lt(0.8))), total, y)
    for name in UNARY:gmatch("%S+") do
      total = total + x[name](x)
    end
    for name in BINARY:gmatch("%S+") do
      total = total + x[name](x, y)
    end
    return total
  end
  local function activations(x, y)
    local leaf = (x * 8 - 4):cpu():cuda():requires_grad_()
    local total = F.gelu(leaf, "tanh") + leaf:tanh() + leaf:sigmoid() + F.huber_loss(leaf, y, { reduction = "none" })
    for name in ACTIVATIONS:gmatch("%S+") do
      total = total + F[name](leaf)
    end
    return total, ddp.autograd.grad(total, leaf, { grad_outputs = y })
  end
  for _, dtype in ipairs({ "float32", "float64" }) do
    local x, y = unpack((ddp.rand(2, 301, { dtype = dtype }) * 0.8 + 0.1):cpu():cuda():unbind(1))
    check("formulas in " .. dtype, all_forward, x, y)
    check("activations in " .. dtype, activations, x, y)
  end
end

function groups.layouts()
  local function every_dtype(shape)
    local list = {}
    for dtype in ("bool uint8 int32 int64 float16 bfloat16 float32 float64"):gmatch("%S+") do
      list[#list + 1] = (ddp.rand(shape, { device = "cpu" }) * 3):floor():to(dtype):cuda()
    end
    return list
  end
  local function mixed(x, ...)
    for _, other in ipairs({ ... }) do
      x = (x * 0.7 + other):half():float():bfloat16()
    end
    return x
  end
  check("packs of every dtype", mixed, ddp.randn(5, 36), unpack(every_dtype({ 5, 36 })))
  check("an odd count of every dtype", mixed, ddp.randn(33, 7), unpack(every_dtype({ 7 })))

  local x = ddp.randn(3, 5, 6, 8)
  local function combined(a, b, c, d)
    return ((a * b + c):tanh() - d):half()
  end
  local transposed, unaligned = ddp.randn(8, 6, 5, 3):permute(4, 3, 2, 1), ddp.randn(3, 5, 6, 9):narrow(4, 2, 8)
  check("repeated, transposed and unaligned arrays", combined, x, ddp.randn(5, 1, 1), transposed, unaligned)
  local deep = ddp.randn(2, 3, 2, 3, 2, 3, 2, 3)
  check("eight dimensions", combined, deep, ddp.randn(3, 1, 3, 1, 3, 1, 3), ddp.randn(1), deep)
  check("one element", combined, unpack(ddp.randn(4, { dtype = "float64" }):unbind(1)))
  check("a store of bools, over more than one grid", function(a)
    return (a * a):gt(a)
  end, ddp.randn(70000))
  check("a change in place of every other column", function(a)
    local own = a:cpu():cuda()
    local part = own:view(-1, 2):select(2, 1)
    part:add_(part:sin() * 2)
    return own
  end, x)
end

function groups.reductions()
  local function check_reduction(shape, dims, name, dtype)
    local function reduced(x, weights)
      return ddp[name]((x * weights):abs(), dims)
    end
    local x, weights = ddp.randn(shape):to(dtype):cpu(), ddp.randn(shape[#shape]):to(dtype):cpu()
    local label = ("%s of %s over %s"):format(name, table.concat(shape, "x"), table.concat(dims, ","))
    local actual = check(label, reduced, x:cuda(), weights:cuda())[1]
    tensors.assert_close(actual, reduced(x, weights), ({ float32 = 1e-6, float64 = 1e-13, bfloat16 = 1e-2 })[dtype])
  end
  -- Teams within a warp and across a block; blocks that share an output; more outputs than a grid.
  for _, shape in ipairs({ { 40, 12 }, { 3, 600 }, { 2, 40000 }, { 9000, 16 } }) do
    check_reduction(shape, { 2 }, "sum", "float32")
  end
  for _, shape in ipairs({ { 5, 12 }, { 3000, 36 }, { 2, 70000 } }) do
    check_reduction(shape, { 1 }, "mean", "float32")
  end
  check_reduction({ 130, 7, 33 }, { 1, 3 }, "sum", "float64")
  check_reduction({ 3, 900, 5 }, { 2 }, "amax", "float32")
  check_reduction({ 70, 600 }, { 1, 2 }, "amin", "float64")
  check_reduction({ 6, 10, 5, 8 }, { 1, 3 }, "sum", "bfloat16")
  check("a count", function(x)
    return x:gt(0):sum(2)
  end, ddp.randn(7, 52))

  local function gradients(x, ...)
    local leaves, y = {}, x
    for i, parameter in ipairs({ ... }) do
      leaves[i] = parameter:detach():requires_grad_()
      y = y + (x * leaves[i]):relu()
    end
    return ddp.autograd.grad(y, leaves, { grad_outputs = x })
  end
  check(
    "sums over rows and columns at once",
    gradients,
    ddp.randn(600, 20),
    ddp.randn(600, 1),
    unpack(ddp.randn(5, 20):unbind(1))
  )
end

ddp.manual_seed(1)
groups[arg[1]]()
local before = ddp.cuda.stats()
assert(before.interpreted_launches >= #samples and before.compiled_kernels + before.cached_kernels == 0)
for _, sample in ipairs(samples) do
  local actual = results_of(fusion.of_everything, 0, sample.program, sample.inputs)
  assert_same_bits(actual, sample.expected, sample.name, "compiled")
end
local after = ddp.cuda.stats()
assert(after.interpreted_launches == before.interpreted_launches, "a program was not compiled")
print(after.compiled_kernels + after.cached_kernels .. " kernels")
