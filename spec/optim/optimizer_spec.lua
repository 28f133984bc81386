local ddp = require("ddp")
local device = require("spec.support").device
local tensors = require("spec.support.tensors")

local nn, optim = ddp.nn, ddp.optim

local function scalar(value)
  return nn.Parameter(ddp.tensor(value or 0, { device = device }))
end

--- Gives each parameter a gradient of 1, and steps.
local function step(optimizer, parameters)
  for _, parameter in ipairs(parameters) do
    parameter.grad = ddp.ones_like(parameter)
  end
  return optimizer:step()
end

local Pair = nn.Module:extend("Pair")

function Pair:init()
  self.first = scalar()
  self.second = scalar()
end

describe("an optimiser", function()
  it("gives each group its own options, and the rest from the defaults", function()
    local a, b, c = scalar(), scalar(), scalar()
    local optimizer = optim.SGD({ { params = { a } }, { params = b, lr = 3, name = "head" } }, 0.5)
    optimizer:add_param_group({ params = { c }, maximize = true })
    step(optimizer, { a, b, c })
    tensors.assert_close({ a, b, c }, { -0.5, -3, 0.5 }, 0)
    assert.is_truthy(tostring(optimizer):find("group 2: 1 parameter, lr = 3", 1, true))
  end)

  it("leaves a parameter without a gradient alone, and keeps no state for it", function()
    local used, unused = scalar(1), scalar(1)
    local optimizer = optim.AdamW({ used, unused }, { weight_decay = 0.5 })
    step(optimizer, { used })
    assert.are.equal(1, unused:item())
    assert.is_nil(optimizer:state_of(unused))
    tensors.assert_close(optimizer:state_dict().state, { { step = 1, exp_avg = 0.1, exp_avg_sq = 0.001 } }, 1e-7)
  end)

  it("clears gradients, or fills them with zeros", function()
    local x = scalar()
    local optimizer = optim.SGD({ x })
    step(optimizer, { x })
    optimizer:zero_grad({ set_to_none = false })
    assert.are.equal(0, x.grad:item())
    optimizer:zero_grad()
    assert.is_nil(x.grad)
  end)

  it("calls a closure with gradients enabled, and returns its loss", function()
    local x = scalar(3)
    local optimizer = optim.SGD({ x }, { lr = 0.25 })
    local loss = ddp.no_grad(function()
      return optimizer:step(function()
        local square = x * x
        square:backward()
        return square
      end)
    end)
    tensors.assert_close({ loss, x }, { 9, 1.5 }, 0)
  end)

  it("with skip_nonfinite changes nothing if any group's gradient is not finite", function()
    local a, b = scalar(), nn.Parameter(ddp.zeros({ 3 }, { device = device }))
    local optimizer = optim.Adam({ { params = { a } }, { params = { b } } }, { lr = 1, skip_nonfinite = true })
    assert.is_true(step(optimizer, { a, b }))
    for _, bad in ipairs({ 0 / 0, math.huge, -math.huge }) do
      b.grad = ddp.tensor({ 1, bad, 1 }, { device = device })
      assert.is_false(optimizer:step())
    end
    tensors.assert_close({ a, b }, { -1, { -1, -1, -1 } })
    tensors.assert_close(optimizer:state_of(a), { step = 1, exp_avg = 0.1, exp_avg_sq = 0.001 }, 1e-7)
    b.grad = ddp.full({ 3 }, 3e38, { device = device })
    assert.is_true(optimizer:step())
  end)

  it("follows a model that gains and loses parameters", function()
    local model = Pair()
    local optimizer, lost = optim.SGD(model:parameters(), { lr = 1, momentum = 0.5 }), model.first
    step(optimizer, model:parameters())
    model.first, model.third = scalar(), scalar()
    step(optimizer, model:parameters())
    tensors.assert_close({ lost, model.first, model.second, model.third }, { -1, -1, -2.5, -1 }, 0)
  end)

  it("follows a model that starts empty", function()
    local model = nn.Sequential()
    local optimizer = optim.SGD(model:parameters(), { lr = 1 })
    optimizer:zero_grad()
    assert.is_true(optimizer:step())
    model.late = scalar()
    step(optimizer, { model.late })
    assert.are.equal(-1, model.late:item())
  end)

  it("keeps to what the user took from or added to a model's list", function()
    local model, extra = Pair(), scalar()
    local list = model:parameters()
    list[1] = extra
    local optimizer = optim.SGD(list, { lr = 1 })
    model.third = scalar()
    step(optimizer, { model.first, model.second, model.third, extra })
    tensors.assert_close({ model.first, model.second, model.third, extra }, { 0, -1, -1, -1 }, 0)
  end)

  it("carries its state over when the model is converted", function()
    local model = Pair()
    local optimizer = optim.SGD(model:parameters(), { lr = 1, momentum = 0.5 })
    step(optimizer, model:parameters())
    model:to("float64")
    step(optimizer, model:parameters())
    assert.are.equal(-2.5, model.first:item())
    assert.are.equal("float64", optimizer:state_of(model.first).momentum_buffer.dtype)
  end)

  it("refuses bad parameters and options", function()
    local x = scalar()
    for _, case in ipairs({
      { "SGD", {}, { lr = 1 }, "no parameters" },
      { "SGD", Pair(), {}, "such as model:parameters()" },
      { "SGD", { x, 3 }, {}, "parameter 2 must be a tensor, not 3" },
      { "SGD", { x, x }, {}, "parameter 2 is also parameter 1" },
      { "SGD", { x * 2 }, {}, "result of an operator" },
      { "SGD", { weight = x }, {}, "without gaps or names" },
      { "SGD", { { params = { x }, rate = 1 } }, {}, 'unknown option "rate"' },
      { "SGD", { x }, { learning_rate = 1 }, 'unknown option "learning_rate"' },
      { "SGD", { x }, { lr = -1 }, "SGD: lr must be a number of at least 0, not -1" },
      { "SGD", { x }, { nesterov = true }, "nesterov must be false unless" },
      { "Adam", { x }, { betas = { 0.9, 1 } }, "betas must be two numbers", "{0.9, 1}" },
      { "AdamW", { x }, { amsgrad = 1 }, "amsgrad must be true or false" },
      { "RMSprop", { x }, { eps = "small" }, "eps must be a number" },
    }) do
      tensors.assert_raises(function()
        optim[case[1]](case[2], case[3])
      end, unpack(case, 4))
    end
  end)

  it("checks options that were assigned later, before it changes anything", function()
    local a, b = scalar(), scalar()
    local optimizer = optim.Adam({ { params = { a } }, { params = { b } } })
    optimizer.param_groups[2].betas[2] = 2
    tensors.assert_raises(function()
      step(optimizer, { a, b })
    end, "betas")
    assert.are.equal(0, a:item())
    tensors.assert_raises(function()
      optimizer.step()
    end, "optimizer:step()")
  end)

  it("refuses a state dict that does not fit, and stays as it was", function()
    local function saved(name, parameters)
      local optimizer = optim[name](parameters, { lr = 9 })
      step(optimizer, parameters)
      return optimizer:state_dict()
    end
    local optimizer = optim.Adam({ scalar() })
    for message, state_dict in pairs({
      ["state_dict() returns"] = {},
      ["has 2 parameters, but the optimiser's has 1"] = saved("Adam", { scalar(), scalar() }),
      ["lacks betas"] = saved("SGD", { scalar() }),
      ["exp_avg has shape {2}, but its parameter has {}"] = saved("Adam", { scalar({ 1, 2 }) }),
    }) do
      tensors.assert_raises(function()
        optimizer:load_state_dict(state_dict)
      end, message)
    end
    assert.are.equal(1e-3, optimizer.param_groups[1].lr)
  end)
end)
