-- The expected values are those of linear and cross_entropy, one after the other.
local ddp = require("ddp")
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")

local F = ddp.nn.functional
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function leaf(shape, dtype)
  return ddp.randn(shape, { dtype = dtype or "float64" }):requires_grad_()
end

local function plain(input, matrix, target, options)
  local logits = F.linear(input, matrix, options.linear_bias):flatten(1, -2)
  local losses = F.cross_entropy(logits, target:flatten(), {
    weight = options.weight,
    reduction = options.reduction,
    ignore_index = options.ignore_index,
    label_smoothing = options.label_smoothing,
  })
  return options.reduction == "none" and losses:view(target.shape) or losses
end

--- The loss, and the gradients of a function of it, twice from one graph.
local function outcome(loss, leaves)
  local total = (loss:double() * 0.1):sin():sum()
  return { loss, { ddp.autograd.grad(total, leaves, { retain_graph = true }) }, { ddp.autograd.grad(total, leaves) } }
end

describe("linear_cross_entropy", function()
  before_each(function()
    ddp.manual_seed(1)
  end)

  for _, reduction in ipairs({ "mean", "sum", "none" }) do
    it("has the loss and gradients of all logits, over several blocks of rows: " .. reduction, function()
      local classes = 1100
      local input, matrix, bias = leaf({ 3, 9, 4 }), leaf({ classes, 4 }), leaf({ classes })
      local target = ddp.randint(1, classes, { 3, 9 }):masked_fill(ddp.rand(3, 9):lt(0.3), 7)
      local weight = ddp.rand({ classes }, { dtype = "float64" })
      for _, options in ipairs({ {}, { linear_bias = bias, weight = weight, label_smoothing = 0.2 } }) do
        options.reduction, options.ignore_index = reduction, 7
        local leaves = { input, matrix, options.linear_bias }
        local expected = outcome(plain(input, matrix, target, options), leaves)
        assert_close(outcome(F.linear_cross_entropy(input, matrix, target, options), leaves), expected, 1e-9)
      end
    end)
  end

  it("never reads an ignored row", function()
    local input, matrix = ddp.tensor({ { 1, 2 }, { 0 / 0, math.huge } }):requires_grad_(), leaf({ 3, 2 }, "float32")
    local target = ddp.tensor({ 2, -100 }, "int64")
    local expected = outcome(plain(input:narrow(1, 1, 1), matrix, target:narrow(1, 1, 1), {}), { input, matrix })
    assert_close(outcome(F.linear_cross_entropy(input, matrix, target), { input, matrix }), expected)
    F.linear_cross_entropy(input, matrix, target:fill_(-100), { reduction = "sum" }):backward()
    assert.same({ 0, 0 }, { input.grad:abs():sum():item(), matrix.grad:abs():sum():item() })
  end)

  it("gives a float32 loss and float32 gradients under autocast, and does not round class weights", function()
    local input, matrix, target = leaf({ 40, 8 }, "float32"), leaf({ 900, 8 }, "float32"), ddp.randint(1, 900, { 40 })
    local options = { weight = ddp.full({ 900 }, 1 + 2 ^ -9), reduction = "sum" }
    local expected = outcome(ddp.autocast("bfloat16", plain, input, matrix, target, options), { input, matrix })
    local loss = ddp.autocast("bfloat16", F.linear_cross_entropy, input, matrix, target, options)
    local actual = outcome(loss, { input, matrix })
    assert.same({ "float32", "float32" }, { loss.dtype, matrix.dtype })
    assert_close(loss, expected[1], 1e-4)
    for position = 1, 2 do
      tensors.assert_close_to_largest(actual[2][position], expected[2][position], 0.02)
    end
  end)

  it("takes one row, and a matrix for several predictions a row", function()
    local input, matrix, target = leaf({ 2, 4 }), leaf({ 5, 3, 4 }), ddp.randint(1, 5, { 2, 3 })
    local logits = ddp.einsum("nf,cpf->ncp", input, matrix)
    assert_close(F.linear_cross_entropy(input, matrix, target), F.cross_entropy(logits, target), 1e-10)
    local first = F.linear_cross_entropy(input[1], matrix:select(2, 1), target[1][1])
    assert_close(first, F.cross_entropy(logits[1]:select(2, 1), target[1][1]), 1e-10)
  end)

  it("works within less memory than the logits would take", function()
    local rows, classes = 256, 2048
    local input, matrix = leaf({ rows, 8 }, "float32"), leaf({ classes, 8 }, "float32")
    local target = ddp.randint(1, classes, { rows })
    collectgarbage()
    ddp.set_memory_limit(ddp.memory_stats(tensors.device).allocated_bytes + rows * classes * 4 / 2, tensors.device)
    local fits, problem = pcall(function()
      F.linear_cross_entropy(input, matrix, target):backward()
      F.linear_cross_entropy(input, matrix, target, { reduction = "none" }):sum():backward()
    end)
    ddp.set_memory_limit(2 ^ 50, tensors.device)
    assert(fits, problem)
  end)

  it("keeps a split batch split, also where a rank has no row or only ignored ones", function()
    ranks.run(3, function(ddp, on_ranks) -- luacheck: ignore 431
      local options = { dtype = "float64", device = ddp.dist.device() }
      local input, matrix = ddp.randn({ 2, 3, 4 }, options), ddp.randn({ 6, 4 }, options):requires_grad_()
      local target = ddp.tensor({ { -100, -100, -100 }, { 1, -100, 6 } }, "int64"):to(options.device)
      local function run(split, reduction)
        local rows = input:clone():requires_grad_()
        local loss =
          ddp.nn.functional.linear_cross_entropy(split(rows), matrix, split(target), { reduction = reduction })
        return { loss, ddp.autograd.grad(loss:square():sum(), { rows, matrix }) }
      end
      for _, reduction in ipairs({ "mean", "sum", "none" }) do
        local expected, actual = ddp.dist.solo(run, ddp.clone, reduction), run(ddp.dist.split, reduction)
        assert(actual[1].split_dim == (reduction == "none" and 1 or nil) and ddp.dist.stats().gathers == 0)
        actual[1], expected[1] = actual[1]:sum(), expected[1]:sum()
        on_ranks.assert_close(actual, expected, 1e-10)
      end
    end)
  end)

  it("names what is wrong", function()
    local input, matrix = ddp.ones(2, 4), ddp.ones(5, 4)
    local function refuses(text, fn, ...)
      local given = { ... }
      assert_raises(function()
        fn(unpack(given)):item()
      end, text)
    end
    local target = ddp.tensor({ 0, -100 }, "int64") + 1
    local hint = "target[2] is -99, but classes count from 1 to 5; ignore_index is -100, so add 1 only to the labels"
    refuses(hint, F.linear_cross_entropy, input, matrix, target)
    refuses(hint, F.cross_entropy, ddp.ones(2, 5), target)
    refuses("must have the same last size", F.linear_cross_entropy, input, matrix:t(), target)
    refuses("needs labels of shape {2}", F.linear_cross_entropy, input, matrix, target:view(1, 2))
    refuses("linear_weight must be float32", F.linear_cross_entropy, input, matrix:double(), target)
    refuses("linear_bias must have shape {5}", F.linear_cross_entropy, input, matrix, target, ddp.ones(4))
  end)
end)
