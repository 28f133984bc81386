local ddp = require("ddp")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")

local F = ddp.nn.functional
local assert_close, assert_raises, random = tensors.assert_close, tensors.assert_raises, layers.random

before_each(function()
  ddp.manual_seed(1)
end)

local function labels(values)
  return layers.tensor(values, "int64")
end

local function plain_losses(scores, targets, weight, smoothing)
  local losses = {}
  for n, row in ipairs(scores) do
    local total = 0
    for _, score in ipairs(row) do
      total = total + math.exp(score)
    end
    losses[n] = 0
    for c, score in ipairs(targets[n] > 0 and row or {}) do
      local share = smoothing / #row + (c == targets[n] and 1 - smoothing or 0)
      losses[n] = losses[n] - share * weight[c] * (score - math.log(total))
    end
  end
  return losses
end

describe("cross_entropy", function()
  it("is the logarithm of the class count for equal logits, however large", function()
    assert_close(F.cross_entropy(layers.tensor({ 0, 0, 0 }), labels(3)), math.log(3), 1e-12)
    assert_close(F.cross_entropy(layers.tensor({ { 1e30, 1e30, 1e30 } }, "float32"), labels({ 1 })), math.log(3))
    assert_close(F.cross_entropy(layers.tensor({ { 0, -math.huge, 0 } }), labels({ 1 })), math.log(2), 1e-12)
  end)

  it("gives each of many rows its own loss and gradient, with few classes or many", function()
    for _, classes in ipairs({ 1, 2, 21, 63, 64, 70 }) do
      local x, targets = random(37, classes) * 5, ddp.randint(1, classes, { 37 }):to(tensors.device)
      local function losses(scores)
        return F.cross_entropy(scores, targets, { reduction = "none" })
      end
      local function by_definition(scores)
        return scores:exp():sum(2):log() - scores:gather(2, targets:unsqueeze(2)):squeeze(2)
      end
      -- With one class, all of them are zero.
      local expected = layers.result_and_gradients(by_definition, { x })
      assert_close(layers.result_and_gradients(losses, { x }), expected, 1e-9, { zero = 1e-14 })
      layers.assert_follows_float64(losses, { x }, "float32", 1e-5)
    end
  end)

  for _, smoothing in ipairs({ 0, 0.2 }) do
    it("weights, ignores and reduces with a smoothing of " .. smoothing, function()
      local x, targets, weight = random(4, 3), { 3, -100, 1, 3 }, { 0.5, 2, 3 }
      local expected = layers.tensor(plain_losses(x:tolist(), targets, weight, smoothing))
      local mean = expected:sum() / 6.5
      for reduction, value in pairs({ none = expected, sum = expected:sum(), mean = mean, global_mean = mean }) do
        local function loss(scores)
          local class_weights = layers.tensor(weight, scores.dtype)
          return F.cross_entropy(scores, labels(targets), class_weights, -100, reduction, smoothing)
        end
        assert_close(loss(x), value, 1e-12)
        layers.assert_differentiable(loss, { x })
        layers.assert_any_layout(loss, { x })
        layers.assert_follows_float64(loss, { x }, "float32", 1e-6)
        layers.assert_follows_float64(loss, { x }, "bfloat16", 2e-2)
      end
    end)
  end

  it("takes many classes", function()
    local x, ones = random(2, 2500), ddp.ones(2500):tolist()
    local losses = F.cross_entropy(x:float(), labels({ 2500, 7 }), { reduction = "none" })
    assert_close(losses, plain_losses(x:tolist(), { 2500, 7 }, ones, 0), 1e-6)
  end)

  it("takes dimensions after the classes", function()
    local x, targets = random(2, 3, 2), labels({ { 1, 3 }, { 2, 2 } })
    local losses = F.cross_entropy(x, targets, { reduction = "none" })
    assert_close(losses[1], plain_losses(x[1]:t():tolist(), { 1, 3 }, { 1, 1, 1 }, 0), 1e-12)
    assert_close(F.cross_entropy(x, targets, { ignore_index = 2 }), losses[1]:mean(), 1e-12)
  end)

  it("takes probabilities, and differentiates them too", function()
    local x, weight = random(2, 3), layers.tensor({ 0.5, 2, 3 })
    local function loss(scores, shares)
      return F.cross_entropy(scores, shares, { weight = weight, label_smoothing = 0.1 })
    end
    local expected = plain_losses(x:tolist(), { 2, 1 }, weight:tolist(), 0.1)
    assert_close(loss(x, layers.tensor({ { 0, 1, 0 }, { 1, 0, 0 } })), (expected[1] + expected[2]) / 2, 1e-12)
    layers.assert_differentiable(loss, { x, random(2, 3):softmax(2) })
  end)

  it("has a mean of NaN, a global mean of 0 and no gradient when nothing counts", function()
    for _, targets in ipairs({ labels({ -100, -100 }), labels({}) }) do
      for reduction, value in pairs({ mean = 0 / 0, global_mean = 0 }) do
        local x = random(targets:numel(), 3):requires_grad_()
        local loss = F.cross_entropy(x, targets, { reduction = reduction })
        loss:backward()
        assert_close({ loss, x.grad }, { value, ddp.zeros(x.shape) }, 0)
      end
    end
  end)

  it("names what is wrong", function()
    local function refuses(targets, options, ...)
      assert_raises(function()
        F.cross_entropy(random(2, 3), targets, options):item()
      end, "cross_entropy", ...)
    end
    refuses(labels({ 1, 0 }), nil, "target[2] is 0", "1 to 3")
    refuses(labels({ 4, 1 }), nil, "target[1] is 4", "1 to 3")
    refuses(labels({ 1, 2, 3 }), nil, "target has shape {3}", "{2}")
    refuses(layers.tensor({ 1, 2 }), nil, "float64 {2}", "target:long()")
    refuses(labels({ 1, 2 }), { weight = random(2) }, "weight", "{3}")
    refuses(labels({ 1, 2 }), { label_smoothing = 2 }, "label_smoothing", "2")
    refuses(labels({ 1, 2 }), { reduction = "average" }, "reduction", "global_mean")
    refuses(random(2, 3), { ignore_index = 1 }, "only with labels")
  end)
end)

describe("nll_loss", function()
  it("picks each label's negated score", function()
    local x, weight = layers.tensor({ { -1, -2 }, { -3, -4 } }), layers.tensor({ 1, 3 })
    local function loss(scores)
      return F.nll_loss(scores, labels({ 2, 1 }), weight)
    end
    assert_close(loss(x), (3 * 2 + 3) / 4, 1e-12)
    layers.assert_differentiable(loss, { x })
  end)
end)
