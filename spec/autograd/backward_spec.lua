local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises
local grad = ddp.autograd.grad

local function leaf(values)
  return ddp.tensor(values, { dtype = "float64", device = tensors.device, requires_grad = true })
end

describe("backward", function()
  it("sums over every path, and over calls", function()
    local x = leaf(3)
    local y = x * x
    local loss = y * y + y + x
    loss:backward({ retain_graph = true })
    assert_close(x.grad, 4 * 27 + 6 + 1)
    loss:backward()
    assert_close(x.grad, 230)
  end)

  it("gives each leaf a gradient of its own, in its shape and dtype", function()
    local a, b, row =
      leaf({ { 1, 2 }, { 3, 4 } }), leaf({ { 1, 2 }, { 3, 4 } }), ddp.ones(2, { device = tensors.device })
    local given = ddp.ones_like(a);
    (a + b + row:requires_grad_()):backward(given)
    a.grad:zero_()
    assert_close(b.grad, { { 1, 1 }, { 1, 1 } })
    assert_close(given, b.grad)
    assert.equal("float32", row.grad.dtype)
    assert_close(row.grad, { 2, 2 })
  end)

  it("differentiates its own gradients under create_graph", function()
    local x = leaf(2)
    local first = grad(x ^ 4, x, { create_graph = true })
    local second = grad(first, x, { create_graph = true })
    assert_close({ first, second, (grad(second, x)) }, { 32, 48, 48 })
    assert.is_nil(x.grad)
  end)

  it("returns the gradients of computed tensors, and nil for unused ones if allowed", function()
    local x, unused = leaf(2), leaf(1)
    local y = x * 3
    local of_y, of_x, of_unused = grad(y * y, { y, x, unused }, { allow_unused = true })
    assert_close({ of_y, of_x }, { 12, 36 })
    assert.is_nil(of_unused)
    assert_raises(function()
      grad(x * 2, { x, unused })
    end, "do not depend on input 2")
  end)

  it("records nothing under no_grad, and restores the mode after an error", function()
    local x = leaf(1)
    assert.is_false(ddp.no_grad(function()
      return x * 2
    end).requires_grad)
    assert.is_false(pcall(ddp.no_grad, error))
    assert.is_true((x * 2).requires_grad)
  end)

  it("walks and frees a graph of 200,000 steps", function()
    local x = ddp.zeros({}, { requires_grad = true, device = "cpu" })
    local y = x
    for _ = 1, 200000 do
      y = y + x
    end
    y:backward()
    assert.equal(200001, x.grad:item())
  end)

  it("explains what is wrong with its start", function()
    assert_raises(function()
      leaf({ 1, 2 }):exp():backward()
    end, "float64 {2}, not a single value")
    assert_raises(function()
      ddp.ones(1):backward()
    end, "does not require a gradient")
    assert_raises(function()
      leaf({ 1, 2 }):exp():backward(ddp.ones(3))
    end, "shape {3}", "shape {2}")
  end)

  it("says to detach a hidden state that is kept between steps", function()
    local w = leaf(0.5)
    local hidden = (w * w):tanh()
    hidden:backward()
    assert_raises(function()
      (hidden * w):backward()
    end, "detach or reset it")
  end)
end)

describe("a change in place", function()
  it("is refused for a leaf and its views, except under no_grad", function()
    local x = leaf({ 1, 2 })
    assert_raises(function()
      x:add_(1)
    end, "add_", "no_grad")
    assert_raises(function()
      x[1] = 5
    end, "a view of a leaf")
    ddp.no_grad(x.add_, x, 1)
    assert_close(x, { 2, 3 })
  end)

  it("of a tensor that backward needs names both operators", function()
    local y = leaf({ 1, 2 }):exp()
    y[1]:mul_(2)
    assert_raises(function()
      y:sum():backward()
    end, "exp needs its result", "mul_")
  end)

  it("names what the user called, as does a second backward", function()
    local F = ddp.nn.functional
    for name, call in pairs({
      pow = { ddp.pow, 3 },
      square = { ddp.square },
      logsigmoid = { F.logsigmoid },
      gelu = { F.gelu },
      layer_norm = { F.layer_norm, 2 },
    }) do
      local x = leaf({ 1, 2 }) + 1
      local changed, used = call[1](x, call[2]):sum(), call[1](x, call[2]):sum()
      used:backward()
      assert_raises(function()
        used:backward()
      end, "freed what " .. name .. " saved")
      x:add_(1)
      assert_raises(function()
        changed:backward()
      end, ": " .. name .. " needs its input")
    end
  end)

  local programs = {
    ["on a computed tensor"] = function(x)
      local y = x + 1
      return y:mul_(y):div_(x:exp()):sub_(x, 2):clamp_(-1, 1)
    end,
    ["through a view, seen by the base"] = function(x)
      local y = x + 0
      y:t()[2]:mul_(x[{ {}, 1 }])
      return y
    end,
    ["on the base, seen by an earlier view"] = function(x)
      local y = x + 0
      local view = y[1]:expand(4, 3)
      y:mul_(x)
      return view
    end,
    ["through one part of a split, seen by another view"] = function(x)
      local y = x:t() + 0
      local parts, row = y:chunk(2, 2), y[2]
      parts[1]:mul_(parts[2]:clone())
      return row, parts[1], parts[2]
    end,
    ["of a tensor that had no history"] = function(x)
      local y = ddp.zeros(3, 3, { dtype = "float64", device = x.device })
      local corner = y[{ { 1, 2 }, { 1, 2 } }]
      y[1] = x[1] * x[2]
      y[{ {}, 1 }] = x[2]:sin()
      return y, corner
    end,
    ["through a mask"] = function(x)
      local y = x + 0
      y[x:gt(0.4)] = x[x:gt(0.4)] ^ 2
      return y
    end,
  }
  for name, program in pairs(programs) do
    it("gives the right derivatives " .. name, function()
      local x = leaf({ { 0.1, 0.5, -0.3 }, { 0.7, 0.2, 0.9 } })
      assert.is_true(ddp.testing.gradcheck(program, { x }, { second_order = true }))
    end)
  end
end)
