local ddp = require("ddp")
local device = require("spec.support").device
local fixture = require("spec.optim.fixture")
local layouts = require("spec.support.layouts")
local tensors = require("spec.support.tensors")

local nn, optim = ddp.nn, ddp.optim

--- The fixture's parameters, each repeated in `rows` rows.
local function start(dtype, rows)
  local function parameter(values)
    return nn.Parameter(ddp.tensor({ values }, { dtype = dtype, device = device }):tile({ rows or 1, 1 }))
  end
  return { parameter({ 0.5, -1, 2 }), parameter({ -0.25, 1.5 }) }
end

--- Takes the steps of make_fixture.py from `first` to `last`.
local function train(optimizer, parameters, first, last)
  for step = first, last do
    optimizer:zero_grad()
    for position = 1, (step == 1 or step == 4) and 1 or 2 do
      parameters[position].grad = (parameters[position]:detach() * 3 + step):sin()
    end
    if step == 5 then
      optimizer.param_groups[1].lr = optimizer.param_groups[1].lr / 2
    end
    assert.is_true(optimizer:step())
  end
end

local function assert_result(parameters, case, tolerance)
  for position, parameter in ipairs(parameters) do
    -- An element that ends near zero has the rounding of the larger values that it passed through.
    local values, expected =
      parameter:detach(), ddp.tensor(case.result[position], { dtype = "float64", device = device })
    tensors.assert_close_to_largest(values:amin(1), expected, tolerance)
    tensors.assert_close_to_largest(values:amax(1), expected, tolerance)
  end
end

for number, case in ipairs(fixture.fused) do
  describe(("%s (case %d)"):format(case.name, number), function()
    it("matches PyTorch in every real dtype", function()
      for dtype, tolerance in pairs({ float64 = 1e-11, float32 = 2e-5, float16 = 2e-2, bfloat16 = 0.15 }) do
        local parameters = start(dtype, 400)
        train(optim[case.name](parameters, case.options), parameters, 1, 6)
        assert_result(parameters, case, tolerance)
      end
    end)

    it("matches it when threads divide a parameter", function()
      layouts.with_threads(2, function()
        local parameters = start("float64", 11001)
        train(optim[case.name](parameters, case.options), parameters, 1, 6)
        assert_result(parameters, case, 1e-11)
      end)
    end)

    it("resumes from a state dict, which brings its options and is copied", function()
      for _, pause in ipairs({ 1, 3 }) do
        local parameters, copies = start("float64"), {}
        local optimizer = optim[case.name](parameters, case.options)
        train(optimizer, parameters, 1, pause)
        for position, parameter in ipairs(parameters) do
          copies[position] = nn.Parameter(parameter:detach():clone())
        end
        local resumed = optim[case.name](copies, { lr = 7 })
        resumed:load_state_dict(optimizer:state_dict())
        train(optimizer, parameters, pause + 1, 6)
        train(resumed, copies, pause + 1, 6)
        assert_result(copies, case, 1e-11)
      end
    end)
  end)
end

describe("the unfused optimisers", function()
  for number, case in ipairs(fixture.unfused) do
    it(("match PyTorch across a state dict: %s (case %d)"):format(case.name, number), function()
      local parameters = {}
      for position, values in ipairs(fixture.matrices) do
        parameters[position] = nn.Parameter(ddp.tensor(values, { dtype = "float64", device = device }))
      end
      local optimizer, resumed = optim[case.name](parameters, case.options), optim[case.name](parameters)
      train(optimizer, parameters, 1, 3)
      resumed:load_state_dict(optimizer:state_dict())
      train(resumed, parameters, 4, 6)
      tensors.assert_close(parameters, case.result, 1e-10)
    end)
  end

  it("include Lion, which follows the sign of its interpolated mean", function()
    local parameter = nn.Parameter(ddp.tensor({ 1, 1 }, { dtype = "float64", device = device }))
    local optimizer = optim.Lion({ parameter }, 0.1, { 0.9, 0.5 }, 1)
    for _, grad in ipairs({ { 2, 2 }, { -8, -10 } }) do
      parameter.grad = ddp.tensor(grad, { dtype = "float64", device = device })
      optimizer:step()
    end
    -- Both go to 0.8 with a mean of 1. Then 0.9 - 0.8 is positive, and 0.9 - 1 negative.
    tensors.assert_close({ parameter, optimizer:state_of(parameter).exp_avg }, { { 0.62, 0.82 }, { -3.5, -4.5 } })
  end)
end)

describe("a step", function()
  it("takes parameters and gradients of any layout", function()
    math.randomseed(1)
    local shape = { 2, 3, 4, 5 }
    for _, layout in ipairs(layouts.NAMES) do
      for _, gradient_layout in ipairs(layouts.NAMES) do
        local data, at = layouts.make(shape, "float32", layout)
        local gradient, gradient_at = layouts.make(shape, "float32", gradient_layout)
        local parameter = data:detach():requires_grad_()
        local optimizer = optim.SGD({ parameter }, { lr = 2, momentum = 0.5 })
        parameter.grad = gradient
        optimizer:step()
        optimizer:step()
        layouts.assert_elements(data, shape, function(index)
          return at(index) - 2 * (1 + 1.5) * gradient_at(index)
        end, layout .. " with " .. gradient_layout)
      end
    end
  end)

  it("keeps float32 state for 16-bit parameters, so small gradients do not vanish", function()
    local parameter = nn.Parameter(ddp.zeros({ 1 }, { dtype = "float16", device = device }))
    parameter.grad = ddp.full({ 1 }, 1e-4, { dtype = "float16", device = device })
    optim.Adam({ parameter }, { lr = 0.5 }):step()
    tensors.assert_close(parameter, { -0.5 }, 1e-3)
  end)

  it("drops a mean square that is subnormal, but only where eps hides it", function()
    local function step_with(make, options)
      local parameter = nn.Parameter(ddp.zeros({ 19 }, { device = device }))
      parameter.grad = ddp.full({ 19 }, 1e-19, { dtype = "float32", device = device })
      local optimizer = make({ parameter }, options)
      optimizer:step()
      return parameter:detach(), optimizer:state_of(parameter)
    end
    local parameter, state = step_with(optim.Adam, { lr = 1 })
    assert.equal(0, state.exp_avg_sq:max():item())
    tensors.assert_close(parameter:mul(1e11):mean(), -1, 1e-5)
    tensors.assert_close(step_with(optim.Adam, { lr = 1, eps = 0 }):mean(), -1, 1e-3)
    tensors.assert_close(step_with(optim.Adam, { lr = 1, eps = 1e-30 }):mean(), -1, 1e-3)
    tensors.assert_close(step_with(optim.RMSprop, { lr = 1, eps = 1e-20 }):mean(), -5, 1e-3)
    tensors.assert_close(step_with(optim.RMSprop, { lr = 1, centered = true }):mul(1e11):mean(), -1, 1e-5)
  end)

  it("starts SGD's momentum from the gradient, also when it is switched on later", function()
    local parameter = nn.Parameter(ddp.zeros({ 1 }, { device = device }))
    local optimizer = optim.SGD({ parameter }, { lr = 1, dampening = 0.5 })
    parameter.grad = ddp.ones_like(parameter)
    optimizer:step()
    optimizer.param_groups[1].momentum = 0.25
    optimizer:step()
    optimizer:step()
    tensors.assert_close(parameter, { -2.75 }, 0)
  end)

  it("invalidates a graph that saved the parameter", function()
    local parameters = start("float32")
    local loss = (parameters[1] * parameters[1]):sum()
    train(optim.SGD(parameters), parameters, 1, 1)
    tensors.assert_raises(function()
      loss:backward()
    end, "step")
  end)
end)
