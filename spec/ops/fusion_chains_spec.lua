-- Seeded random programs, run with and without fusion. DDP_TEST_PROGRAMS says how many.
local ddp = require("ddp")
local fusion = require("spec.support.fusion")
local tensors = require("spec.support.tensors")

if not fusion.is_available() then
  return it("fuses only where there are kernels", function()
    pending("not applicable: this device has none")
  end)
end

local F = ddp.nn.functional

local function choose(list)
  return list[math.random(#list)]
end

local function one_in(count)
  return math.random(count) == 1
end

--- Sizes on both sides of a vector, a tile and a run of tiles.
local function random_shape()
  local shape, room = {}, one_in(6) and 30000 or 800
  for _ = 1, math.random(4) do
    local size =
      math.min(choose({ 1, 2, 3, 4, 5, 6, 8, 16, 20, 33, 128, 130, 1100, 9000 }), math.max(math.floor(room), 1))
    table.insert(shape, math.random(#shape + 1), size)
    room = room / size
  end
  return shape
end

---@class Program
---@field dtype string
---@field leaves ddp.Tensor[]
---@field values ddp.Tensor[]
---@field seen (ddp.Tensor|string)[] all that a script could observe
local Program = {}
Program.__index = Program

function Program:see(x)
  table.insert(self.seen, x:detach():clone())
end

function Program:leaf(shape)
  local x = ddp.randn(shape):to(one_in(8) and choose({ "float32", "float64", "bfloat16" }) or self.dtype)
  if x:dim() > 1 and one_in(4) then
    x = x:transpose(1, -1):contiguous():transpose(1, -1)
  end
  table.insert(self.leaves, x:requires_grad_())
  table.insert(self.values, x)
  return x
end

--- A number, an earlier value, or a new one that broadcasts with x.
function Program:partner(x)
  local earlier = choose(self.values)
  if one_in(4) then
    return choose({ 0.5, -1.25, 3 })
  elseif tostring(earlier.shape) == tostring(x.shape) then
    return earlier
  end
  local shape = { unpack(x.shape, math.random(math.max(x:dim(), 1))) }
  for d, size in ipairs(shape) do
    shape[d] = one_in(3) and 1 or size == 1 and x:numel() < 4000 and one_in(2) and 16 or size
  end
  local other = self:leaf(shape)
  return one_in(3) and other:tanh() or other
end

local function some_dims(x)
  local dims = { math.random(x:dim()) }
  for d = 1, x:dim() do
    dims[#dims + 1] = d ~= dims[1] and one_in(3) and d or nil
  end
  return dims
end

local function method(...)
  local names = { ... }
  return function(x)
    return x[choose(names)](x)
  end
end

local POINTWISE = {
  method("neg", "abs", "tanh", "sigmoid", "relu", "sin", "square", "erf", "atan", "clone"),
  method("float", "double", "bfloat16"),
  function(x)
    return choose({ F.gelu, F.silu, F.mish, F.softplus, F.elu, F.leaky_relu })(x)
  end,
  function(x)
    return (x:square() + 1):log():neg():exp() ^ choose({ 0.5, 2, 3 })
  end,
  function(x, program)
    return x[choose({ "add", "sub", "mul", "maximum" })](x, program:partner(x))
  end,
  function(x, program)
    return x[choose({ "addcmul", "addcdiv" })](x, program:partner(x), x:abs() + 2, { value = 0.3 })
  end,
  function(x, program)
    local mask = x[choose({ "eq", "ne", "lt", "le", "gt", "ge" })](x:round(), program:partner(x))
    return x:add(mask:logical_and(x:log():isnan()), { alpha = 3 })
  end,
  function(x, program)
    return program:partner(x) * x + x
  end,
  function(x, program)
    return program:partner(x) / (x:abs() + 1)
  end,
  function(x, program)
    local mask = x:gt(program:partner(x)):logical_or(x:lt(-1))
    return one_in(2) and ddp.where(mask, x, 0.25) or x:clamp(-1, 1) * mask
  end,
}

local VIEWS = {
  function(x)
    return x:transpose(math.random(x:dim()), math.random(x:dim()))
  end,
  function(x)
    local dim = math.random(x:dim())
    local start = math.random(x:size(dim))
    return x:narrow(dim, start, math.random(x:size(dim) - start + 1))
  end,
  function(x)
    return x:dim() < 6 and x:unsqueeze(math.random(x:dim() + 1)) or x:squeeze():unsqueeze(1)
  end,
  function(x)
    return x[{ "...", { 1, -1, 2 } }]
  end,
  function(x)
    return x:flatten(math.random(x:dim()))
  end,
  function(x)
    return x:numel() % 6 == 0 and x:reshape(choose({ { 2, -1, 3 }, { -1, 6 }, { 3, -1 } })) or x
  end,
  function(x)
    return x:numel() < 5000 and x:dim() < 6 and x:expand(3, unpack(x.shape)) or x
  end,
  function(x)
    local dim = math.random(x:dim())
    local parts = x:chunk(2, dim)
    return ddp.cat({ -parts[#parts], parts[1] }, dim)
  end,
}

local REDUCTIONS = {
  function(x)
    return x[choose({ "sum", "mean", "amax", "amin" })](x, some_dims(x), true)
  end,
  function(x)
    return x - x:mean(some_dims(x), true)
  end,
  function(x)
    return x * x:gt(0):sum(some_dims(x), true):add(1):reciprocal()
  end,
}

local function can_change(x)
  return pcall(x.detach(x).add_, x:detach(), 0)
end

local DISTURBANCES = {
  function(x, program)
    program:see(x)
  end,
  function(x, program)
    table.insert(program.seen, ddp.tensor(x:tolist(), { dtype = "float64" }))
  end,
  function(x)
    return can_change(x) and x:detach():mul_(-0.5)
  end,
  function(x)
    return x:dim() > 0 and can_change(x) and x:detach():select(1, 1):fill_(2)
  end,
  function(x)
    local own = x:detach()
    return can_change(x) and own[choose({ "add_", "copy_", "mul_" })](own, own:flip(some_dims(x)):sin() * own + 1)
  end,
  function(x)
    return pcall(x.add_, x, x:detach():cos())
  end,
  function(x, program)
    return x.requires_grad and x:register_hook(function(grad)
      program:see(grad)
    end)
  end,
  function(x)
    return x.requires_grad and x:register_hook(function(grad)
      return grad * 2 + 1
    end)
  end,
  function()
    collectgarbage()
  end,
}

function Program:differentiate(output)
  local weights = ddp.randn(output.shape):to(output.dtype)
  if one_in(3) then
    local options = { grad_outputs = { weights }, allow_unused = true, create_graph = true }
    local gradients, penalty = { ddp.autograd.grad({ output }, self.leaves, options) }, output:sum()
    for i = 1, #self.leaves do
      penalty = gradients[i] and penalty + gradients[i]:tanh():sum() or penalty
    end
    penalty:backward()
  else
    local passes = one_in(4) and 2 or 1
    for _ = 1, passes do
      output:backward(weights, { retain_graph = passes > 1 })
    end
  end
  for _, leaf in ipairs(self.leaves) do
    self:see(leaf.grad or leaf)
  end
end

--- Returns all that the program of a seed observed, and whether its backward pass succeeded.
local function run(seed, dtypes, has_sums)
  math.randomseed(seed)
  ddp.manual_seed(seed)
  local program = setmetatable({ dtype = choose(dtypes), leaves = {}, values = {}, seen = {} }, Program)
  local x = program:leaf(random_shape())
  for _ = 1, one_in(20) and 60 or math.random(12) do
    local step = choose(has_sums and one_in(6) and REDUCTIONS or one_in(4) and VIEWS or POINTWISE)
    x = step(one_in(8) and choose(program.values) or x, program)
    x = x:dim() > 0 and x or x:unsqueeze(1)
    table.insert(program.values, x)
    if one_in(10) then
      choose(DISTURBANCES)(choose(program.values), program)
    end
  end
  local succeeded, message = true, nil
  if has_sums then
    succeeded, message = pcall(program.differentiate, program, x)
  end
  if not succeeded then
    assert.matches("changed in place", message)
    table.insert(program.seen, (message:gsub("^.-:%d+: ", "")))
  end
  DISTURBANCES[3](choose(program.values))
  for i = #program.values, 1, -1 do
    program:see(program.values[i])
  end
  return program.seen, succeeded
end

local function assert_same_bits(actual, expected, seed)
  assert.equal(#expected, #actual)
  for i, wanted in ipairs(expected) do
    local is_same = type(wanted) == "string" and wanted == actual[i]
      or wanted.dtype == actual[i].dtype
        and actual[i]:eq(wanted):logical_or(actual[i]:isnan():logical_and(wanted:isnan())):all():item()
    assert(is_same, ("seed %d, observation %d"):format(seed, i))
  end
end

local PROGRAMS = tonumber(os.getenv("DDP_TEST_PROGRAMS")) or 80
local DTYPES = { "float32", "float32", "float64", "bfloat16" }

describe("a random chain with views, broadcasts and changes in place", function()
  it("has the bits of the separate kernels", function()
    for seed = 1, PROGRAMS do
      local expected = fusion.without_programs(run, seed, DTYPES, false)
      assert_same_bits(fusion.of_everything(run, seed, DTYPES, false), expected, seed)
    end
  end)

  it("has the same sums, gradients, second derivatives and errors, whatever is fused", function()
    local differentiated = 0
    for seed = 1, 2 * PROGRAMS do
      local expected, succeeded = fusion.of_nothing(run, seed, DTYPES, true)
      assert_same_bits(fusion.of_everything(run, seed, DTYPES, true), expected, seed)
      differentiated = differentiated + (succeeded and 1 or 0)
    end
    assert.is_true(differentiated > PROGRAMS and differentiated < 2 * PROGRAMS)
  end)
end)

describe("a fused reduction over random dimensions", function()
  it("is the separate kernel's, up to rounding, and has the same bits on any number of threads", function()
    local threads = ddp.get_num_threads()
    finally(function()
      ddp.set_num_threads(threads)
    end)
    for seed = 1, PROGRAMS do
      math.randomseed(seed)
      local shape = random_shape()
      if seed % 8 == 0 and tensors.device == "cpu" then
        shape = choose({ { 300, 1030 }, { 40, 9000 }, { 130, 70, 33 }, { 9, 40, 50, 16 }, { 300000 } })
      end
      local x, name = ddp.randn(shape):to(choose({ "float32", "float64" })), choose({ "sum", "mean", "amax" })
      x = x:transpose(1, one_in(3) and -1 or 1)
      local dims, other_dims = some_dims(x), some_dims(x)
      local function reduced()
        local first, second = x:sum(dims, true):requires_grad_(), x:sum(other_dims, true):requires_grad_()
        local y = (x - first):tanh() * (x + second):sin()
        y:backward(x)
        return { y[name](y, dims):detach(), first.grad, second.grad }
      end
      ddp.set_num_threads(1)
      local actual = fusion.of_everything(reduced)
      ddp.set_num_threads(3)
      assert_same_bits(fusion.of_everything(reduced), actual, seed)
      local y = x:tanh() + 2
      tensors.assert_close(
        fusion.of_everything(function()
          return y[name](y * 1, dims)
        end),
        fusion.without_programs(y[name], y, dims),
        x.dtype == "float32" and 1e-6 or 1e-13
      )
    end
  end)
end)
