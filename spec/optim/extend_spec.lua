-- Users' own optimisers, in one process.
local ddp = require("ddp")
local device = require("spec.support").device
local tensors = require("spec.support.tensors")

local nn, optim = ddp.nn, ddp.optim
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function parameter_of(values, dtype)
  return nn.Parameter(ddp.tensor(values, { dtype = dtype or "float32", device = device }))
end

local function step(optimizer, parameter, value)
  parameter.grad = ddp.full_like(parameter, value)
  return optimizer:step()
end

--- Steps along the sum of its last `length` gradients.
local Window = optim.Optimizer:extend("Window", { lr = 1, length = 2, shift = -1, mode = "sum" })

function Window:init()
  self.calls = 0
end

function Window.init_state(_, parameter)
  return { step = 0, recent = {}, total = ddp.zeros({}, { dtype = "float64", device = parameter.device }) }
end

function Window:update(parameter, grad, state, group)
  assert(not ddp.is_grad_enabled() and not ddp.is_autocast_enabled())
  self.calls, state.step = self.calls + 1, state.step + 1
  table.insert(state.recent, 1, grad:clone())
  state.recent[group.length + 1] = nil
  state.total:add_(grad:sum())
  parameter:sub_(ddp.stack(state.recent):sum(1), group.lr)
end

describe("a user's optimiser", function()
  it("keeps state of any form, which a state dict copies", function()
    local x, unused = parameter_of({ 0, 0 }), parameter_of(0)
    local optimizer, resumed = Window({ x, unused }, 0.5), Window({ x, unused })
    for value = 1, 3 do
      assert.is_true(ddp.autocast("bfloat16", step, optimizer, x, value))
    end
    resumed:load_state_dict(optimizer:state_dict())
    step(resumed, x, 4)
    assert_close(x, { -8, -8 }, 0)
    assert_close(resumed:state_of(x), { step = 4, total = 20, recent = { { 4, 4 }, { 3, 3 } } }, 0)
    assert_close({ optimizer:state_of(x).total, optimizer.calls, resumed.calls }, { 12, 3, 4 }, 0)
    assert.are.equal("float64", resumed:state_of(x).total.dtype)
    assert.is_nil(resumed:state_of(unused))
  end)

  it("keeps a copy of a gradient that it leaves in its state, and refuses the parameter there", function()
    local Lagging = optim.Optimizer:extend("Lagging", { lr = 1 })
    function Lagging.update(_, parameter, grad, state)
      parameter:sub_(state.last and state.last + state.views[1] or 0)
      state.last, state.views = grad, { grad:view(-1) }
    end
    for resumed_at = 0, 2 do
      local x = parameter_of({ 0 })
      local optimizer = Lagging({ x })
      for value = 1, 3 do
        optimizer:zero_grad(false)
        x:mul(value):sum():backward()
        optimizer:step()
        if value == resumed_at then
          optimizer:load_state_dict(optimizer:state_dict())
        end
      end
      assert_close(x, { -6 }, 0)
    end
    function Lagging.init_state(_, parameter)
      return { anchor = parameter }
    end
    local x = parameter_of({ 0 })
    assert_raises(function()
      step(Lagging({ x }), x, 1)
    end, "anchor", "shares the parameter's memory", "keep a clone")
  end)

  it("keeps a copy of a gradient in its fields too, and refuses the parameter's memory there", function()
    local Lagging = optim.Optimizer:extend("Lagging", { lr = 1 })
    function Lagging:update(parameter, grad)
      parameter:sub_(self.last and self.last[1] or 0)
      self.last, self.trained = { grad }, parameter
    end
    local x = parameter_of({ 0 })
    local optimizer = Lagging({ x })
    for value = 1, 3 do
      optimizer:zero_grad(false)
      x:mul(value):sum():backward()
      optimizer:step()
    end
    assert_close(x, { -3 }, 0)
    optimizer.anchor = x:detach()
    assert_raises(function()
      optimizer:step()
    end, "anchor", "shares the parameter's memory")
  end)

  it("refuses two tensors of a state on one memory, once that is changed in place", function()
    local function run(make, change)
      local Sharing = optim.Optimizer:extend("Sharing", { lr = 1 })
      function Sharing.init_state()
        return make(ddp.zeros(2, 2))
      end
      function Sharing.update(_, _, _, state)
        change(state)
      end
      local x = parameter_of({ 0 })
      local optimizer = Sharing({ x })
      for _ = 1, 3 do
        step(optimizer, x, 1)
      end
    end
    local function in_place(state)
      state.first:add_(1)
    end
    local function overlapping(zeros)
      return { first = zeros[2], second = zeros }
    end
    assert.error_matches(function()
      run(overlapping, in_place)
    end, 'Sharing: "first" and "second" share memory')
    run(overlapping, function(state)
      state.first = state.first + 1
      state.second = state.first
    end)
    for dim = 1, 2 do
      run(function(zeros)
        return { first = zeros:select(dim, 1), second = zeros:select(dim, 2) }
      end, in_place)
    end
  end)

  it("saves the tables among its fields, and refuses one that is keyed by parameters", function()
    local x = parameter_of({ 0 })
    local optimizer, resumed = Window({ x }), Window({ x })
    optimizer.history, optimizer.watched = { norms = { 3, 4 }, last = ddp.ones(1) }, { x }
    resumed:load_state_dict(optimizer:state_dict())
    optimizer.history.last:zero_()
    assert.same({ { 3, 4 }, 1 }, { resumed.history.norms, resumed.history.last:item() })
    assert.is_nil(rawget(resumed, "watched"))
    optimizer.slow = { [x] = ddp.zeros(1) }
    assert_raises(function()
      optimizer:state_dict()
    end, "its field slow cannot be saved", "init_state")
  end)

  it("gets groups, maximize, skip_nonfinite and a text", function()
    local x = parameter_of({ 0 })
    local optimizer = Window({ { params = { x }, maximize = true } }, { skip_nonfinite = true, shift = -3 })
    assert.is_false(step(optimizer, x, 0 / 0))
    assert.is_true(step(optimizer, x, 2))
    assert_close(x, { 2 }, 0)
    local text = "Window\n  group 1: 1 parameter, lr = 1, length = 2, mode = sum, shift = -3, maximize = true"
    assert.are.equal(text, tostring(optimizer))
    local page = require("ddp.tools.repl.help").text(optimizer):gsub("%s+", " ")
    assert.matches('Window(params, lr = 1, length = 2, mode = "sum", shift = -1,', page, 1, true)
    assert.matches("Steps along the sum of its last.*:zero_grad", page)
  end)

  it("has state that follows a converted model, and outlives a scope", function()
    local layer = nn.Linear(1, 1, false):to(device)
    local optimizer = optim.Lion(layer:parameters())
    ddp.scope(step, optimizer, layer.weight, 1)
    local saved = optimizer:state_dict()
    layer:double()
    step(optimizer, layer.weight, 1)
    assert_close(optimizer:state_of(layer.weight).exp_avg, { { 0.0199 } })
    assert.are.equal("float64", optimizer:state_of(layer.weight).exp_avg.dtype)
    optimizer:load_state_dict(saved)
    assert.are.equal("float64", optimizer:state_of(layer.weight).exp_avg.dtype)
  end)

  it("steps only the rows of a sparse gradient if it is elementwise, and else gets a dense one", function()
    for is_elementwise, expected in pairs({ [true] = { -1, -2, 0 }, [false] = { -1.5, -2, 0 } }) do
      local Momentum = optim.Optimizer:extend("Momentum", { lr = 1 })
      Momentum.is_elementwise = is_elementwise
      function Momentum.update(_, parameter, grad, state)
        state.velocity = state.velocity and state.velocity / 2 + grad or grad:clone()
        parameter:sub_(state.velocity)
      end
      local embedding = nn.Embedding(3, 1, { sparse = true }):to(device)
      nn.init.zeros_(embedding.weight)
      local optimizer = Momentum(embedding:parameters())
      for _, rows in ipairs({ { 1 }, { 2, 2 }, is_elementwise and {} or nil }) do
        optimizer:zero_grad()
        embedding(ddp.tensor(rows, { dtype = "int64", device = device })):sum():backward()
        optimizer:step()
      end
      assert_close(embedding.weight:flatten(), expected, 0)
      assert.are.same({ 3, 1 }, optimizer:state_of(embedding.weight).velocity.shape)
    end
  end)

  it("may add to a fused one", function()
    local Clamped = optim.AdamW:extend("Clamped", { limit = 1, lr = 0.1 })
    function Clamped:update(parameter, grad, state, group)
      state.clamped = (state.clamped or 0) + grad:abs():gt(group.limit):sum():item()
      Clamped.super.update(self, parameter, grad:clamp(-group.limit, group.limit), state, group)
    end
    for _, dtype in ipairs({ "float32", "bfloat16" }) do
      local x, y = parameter_of({ 1 }, dtype), parameter_of({ 1 }, dtype)
      local clamped, plain = Clamped({ x }, { maximize = true }), optim.AdamW({ y }, 0.1, { maximize = true })
      for _, value in ipairs({ 5, -0.5, -3 }) do
        step(clamped, x, value)
        step(plain, y, math.max(-1, math.min(value, 1)))
        clamped:load_state_dict(clamped:state_dict())
      end
      local expected = plain:state_of(y)
      expected.clamped = 2
      assert_close({ x, clamped:state_of(x) }, { y, expected }, 0)
    end
  end)

  it("is told what is wrong", function()
    local x = parameter_of({ 0, 0 })
    local function extend(...)
      return optim.Optimizer:extend(...)
    end
    local function step_with_state(state)
      local Odd = Window:extend("Odd")
      function Odd.init_state()
        return state
      end
      return step(Odd({ x }), x, 1)
    end
    local lion, longer = optim.Lion({ x }), optim.Lion({ parameter_of({ 1, 2, 3 }) })
    step(lion, x, 1)
    for _, case in ipairs({
      { "takes the name of the new one", extend, { lr = 1 } },
      { "extend is a method of a class", optim.Optimizer.extend, "Odd" },
      { "the default of lr must be a number, not nil", extend, "Odd", { rate = 1 } },
      { "every optimiser takes maximize", extend, "Odd", { lr = 1, maximize = false } },
      { "the default of shape must be a number, a boolean", extend, "Odd", { lr = 1, shape = print } },
      { "each of order must be the name of an option", extend, "Odd", { lr = 1 }, { "beta" } },
      { "Odd has no update method", extend("Odd", { lr = 1 }), { x } },
      { "Window: only params and lr go by position", Window, { x }, 1, 2 },
      { "Window: mode must be a string, not 1", Window, { x }, { mode = 1 } },
      { 'unknown option "lenght"', Window, { x }, { lenght = 1 } },
      { "Odd: init_state must return a table, not nil", step_with_state },
      { "Odd: state.next is a function", step_with_state, { next = print } },
      { "the base class keeps master_param", step_with_state, { master_param = x } },
      { "exp_avg has shape {2}, but its parameter has {3}", longer.load_state_dict, longer, lion:state_dict() },
      { "Muon: it takes only matrices, but parameter 1 has shape {2}", optim.Muon, { x } },
    }) do
      assert_raises(function()
        case[2](unpack(case, 3))
      end, case[1])
    end
  end)

  it("refuses an update that returns the new values instead of storing them", function()
    local Pure, x = optim.Optimizer:extend("Pure", { lr = 1 }), ddp.ones(2):requires_grad_()
    function Pure.update(_, parameter, grad)
      return parameter - grad
    end
    x:sum():backward()
    assert_raises(function()
      Pure({ x }):step()
    end, "Pure: update returned a tensor and left the parameter as it was")
  end)
end)
