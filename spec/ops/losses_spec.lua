local ddp = require("ddp")
local fixture = require("spec.ops.vocabulary_fixture")
local layers = require("spec.support.layers")
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")
local waves = require("spec.support.waves")

local F = ddp.nn.functional
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

describe("elementwise losses", function()
  for _, case in ipairs(fixture.losses) do
    it(("match PyTorch: %s, %s"):format(case[1], case[2].reduction), function()
      local function loss(x, y)
        return F[case[1]](x * 2, y, case[2])
      end
      assert_close(waves.digests(loss, { 3, 4 }, { 3, 4 }), case[3], 1e-9)
    end)
  end

  for _, name in ipairs({ "mse_loss", "l1_loss", "smooth_l1_loss", "binary_cross_entropy_with_logits" }) do
    it("are differentiable twice, and take any layout, scalars and nothing: " .. name, function()
      local x, y, none = waves.wave({ 2, 2 }, 1), waves.wave({ 2, 2 }, 2), layers.random(0, 2)
      layers.assert_differentiable(F[name], { x, y })
      layers.assert_any_layout(F[name], { x, y })
      layers.assert_follows_float64(F[name], { x, y }, "bfloat16", 0.02)
      assert_close(F[name](x, y, { reduction = "global_mean" }), F[name](x, y))
      assert_close(F[name](x[1][1], y[1][1]), F[name](x, y, { reduction = "none" })[1][1])
      assert_close({ F[name](none, none), F[name](none, none, { reduction = "global_mean" }) }, { 0 / 0, 0 })
    end)
  end

  it("weigh each rank by its number of elements with global_mean", function()
    ranks.run(2, function(library, job)
      local errors = library.tensor(job.pick({ 4 }, { 1, 1, 1 }))
      local functional, options = library.nn.functional, { reduction = "global_mean" }
      job.assert_close(functional.l1_loss(errors, errors * 0, options), 7 / 4)
      job.assert_close(functional.mse_loss(errors, errors * 0, options), 19 / 4)
    end)
  end)

  it("keep binary cross entropy stable, and smooth at 0", function()
    local x = layers.tensor({ -1000, 0, 1000 }, "float32"):requires_grad_()
    local losses = F.binary_cross_entropy_with_logits(x, ddp.ones(3), { reduction = "none" })
    local slope = ddp.autograd.grad(losses:sum(), x, { create_graph = true })
    assert_close({ losses, slope }, { { 1000, math.log(2), 0 }, { -1, -0.5, 0 } })
    assert_close(ddp.autograd.grad(slope:sum(), x), { 0, 0.25, 0 })
  end)

  it("weigh binary cross entropy, and check its shapes", function()
    local options = { weight = ddp.tensor({ 2, 5 }), pos_weight = ddp.tensor(3), reduction = "sum" }
    assert_close(F.binary_cross_entropy_with_logits(ddp.zeros(2), ddp.tensor({ 1, 0 }), options), 11 * math.log(2))
    assert_raises(function()
      F.binary_cross_entropy_with_logits(ddp.zeros(2, 1), ddp.zeros(2))
    end, "target must have shape {2, 1}, not {2}")
  end)
end)

describe("binary cross entropy", function()
  it("of infinite logits is the limit, and so is its gradient", function()
    local inf = math.huge
    local x, targets = ddp.tensor({ inf, -inf, inf, -inf, inf }):requires_grad_(), ddp.tensor({ 1, 0, 0, 1, 0 })
    local options = { weight = ddp.tensor({ 1, 1, 1, 1, 0 }), pos_weight = ddp.tensor(2), reduction = "none" }
    local losses = F.binary_cross_entropy_with_logits(x, targets, options)
    assert_close({ losses, ddp.autograd.grad(losses:sum(), x) }, { { 0, 0, inf, inf, 0 }, { 0, 0, 1, -2, 0 } })
  end)

  it("of probabilities stays finite at 0 and 1, and refuses what lies outside", function()
    local x = ddp.tensor({ 0, 1, 0, 1 }):requires_grad_()
    local losses = F.binary_cross_entropy(x, ddp.tensor({ 0, 1, 1, 0 }), { reduction = "none" })
    assert_close({ losses, ddp.autograd.grad(losses:sum(), x) }, { { 0, 0, 100, 100 }, { 0, 0, -1e12, 1e12 } })
    assert_raises(function()
      F.binary_cross_entropy(ddp.tensor({ 0.5, 1.5 }), ddp.ones(2)):item()
    end, "input element 2", "binary_cross_entropy_with_logits")
  end)
end)
