local ddp = require("ddp")
local layers = require("spec.support.layers")
local operators = require("ddp.internal.operators")
local tensors = require("spec.support.tensors")

local nn, random = ddp.nn, layers.random
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function make(kind, input_size, hidden_size, options)
  return nn[kind](input_size, hidden_size, options or {}):to("float64"):to(tensors.device)
end

local function waves(shape, phase)
  local zeros = ddp.zeros(shape, { dtype = "float64", device = tensors.device })
  return (ddp.arange(zeros:numel(), { device = tensors.device }):double() * 0.7 + phase):sin():reshape(shape) / 2
end

local function flattened(...)
  local parts = {}
  for position, part in ipairs({ ... }) do
    parts[position] = part:flatten()
  end
  return ddp.cat(parts)
end

--- A function from the input, the states and all weights to all results, and random arguments for it.
local function stack_of(operator, kind, sizes)
  local layer = make(
    kind,
    sizes.features,
    sizes.hidden,
    { num_layers = 2, bidirectional = sizes.directions == 2, bias = sizes.bias }
  )
  local states = kind == "LSTM" and 2 or 1
  local inputs = { random(sizes.steps, sizes.batch, sizes.features) }
  for state = 1, states do
    inputs[1 + state] = random(2 * sizes.directions, sizes.batch, sizes.hidden)
  end
  table.move(layer:parameters(), 1, #layer:parameters(), #inputs + 1, inputs)
  return function(...)
    local x, hidden, cell = ...
    local weights = { select(2 + states, ...) }
    return flattened(operator(x, hidden, states == 2 and cell or nil, weights, kind, 2, layer.bidirectional, false, 0))
  end,
    inputs
end

local function without_last_two(operator)
  return function(...)
    return operator(unpack({ ... }, 1, 7))
  end
end

describe("recurrent layers", function()
  before_each(function()
    ddp.manual_seed(5)
  end)

  it("train as PyTorch's do, with a state carried between steps", function()
    for _, case in ipairs(require("spec.nn.recurrent_fixture")) do
      local layer, names, losses, digests, state = make(case.kind, 2, 3, case.options), {}, {}, {}, nil
      for name, parameter in layer:named_parameters() do
        names[#names + 1] = name
        parameter:detach():copy_(waves(parameter.shape, #names))
      end
      assert.are.same(case.names, names)
      local optimizer = ddp.optim.SGD(layer:parameters(), { lr = 0.1 })
      for step = 1, #case.losses do
        optimizer:zero_grad()
        layer:flatten_parameters()
        local output, last = layer(waves({ 4, 2, 2 }, step), state)
        local parts = case.kind == "LSTM" and last or { last }
        losses[step] = (output * waves(output.shape, 0)):sum() + (flattened(unpack(parts)) ^ 2):sum()
        losses[step]:backward()
        optimizer:step()
        state = case.kind == "LSTM" and { last[1]:detach(), last[2]:detach() } or last:detach()
      end
      for position, parameter in ipairs(layer:parameters()) do
        digests[position] = (parameter * waves(parameter.shape, 0)):sum()
      end
      assert_close({ losses, digests }, { case.losses, case.digests }, 1e-10)
    end
  end)

  for _, kind in ipairs({ "LSTM", "GRU" }) do
    it(kind .. " has first and second derivatives", function()
      layers.assert_differentiable(
        stack_of(operators._recurrent, kind, { steps = 2, batch = 1, features = 1, hidden = 1, directions = 2 })
      )
    end)

    it(kind .. " gives what its reference form does, in each dtype, layout and number of threads", function()
      for _, sizes in ipairs({
        { steps = 4, batch = 12, features = 5, hidden = 19, directions = 2 },
        { steps = 1, batch = 2, features = 3, hidden = 4, directions = 1, bias = false },
        { steps = 3, batch = 2, features = 2, hidden = 55, directions = 1 }, -- Its weights are several blocks.
      }) do
        local fused, inputs = stack_of(operators._recurrent, kind, sizes)
        local reference = stack_of(without_last_two(operators._recurrent_reference), kind, sizes)
        assert_close(layers.result_and_gradients(fused, inputs), layers.result_and_gradients(reference, inputs), 1e-11)
        layers.assert_follows_float64(fused, inputs, "float32", 1e-5)
        layers.assert_follows_float64(fused, inputs, "bfloat16", 3e-2)
        layers.assert_any_layout(fused, inputs)
      end
      if tensors.device == "cpu" then
        local fused, inputs =
          stack_of(operators._recurrent, kind, { steps = 3, batch = 40, features = 4, hidden = 64, directions = 1 })
        layers.assert_any_thread_count(fused, inputs, "float32", 1e-5)
      end
    end)

    it(kind .. " serves a retained graph twice, frozen weights, and a loss on the last state alone", function()
      local layer, x = make(kind, 2, 3), random(3, 2, 2):requires_grad_()
      local output, state = layer(x)
      local expected = ddp.autograd.grad(output[-1]:sum(), x, { retain_graph = true })
      assert_close(ddp.autograd.grad((kind == "LSTM" and state[1] or state):sum(), x), expected, 1e-12)
      layer:requires_grad_(false)
      layer(x)[-1]:sum():backward()
      assert_close({ x.grad, (ddp.no_grad(layer, x)) }, { expected, output }, 1e-12)
    end)

    it(kind .. " takes one sequence without a batch, and an empty batch", function()
      local layer, x = make(kind, 2, 3, { batch_first = true, bidirectional = true }), random(4, 2)
      local output, state = layer(x)
      assert_close(output, layer(x:unsqueeze(1))[1], 1e-12)
      assert.are.same({ 2, 3 }, (kind == "LSTM" and state[2] or state).shape)
      assert.are.same({ 4, 6 }, layer(x, state).shape)
      output = layer(random(0, 4, 2))
      assert.are.same({ 0, 4, 6 }, output.shape)
      output:sum():backward()
      assert_close(layer.weight_hh_l0.grad:abs():sum(), 0, 0)
    end)
  end

  it("drop out between layers, and only in training", function()
    local stack, x = make("GRU", 3, 3, { num_layers = 2, dropout = 0.5 }), random(4, 2, 3)
    local function single(suffix, input)
      local layer = make("GRU", 3, 3)
      for name, parameter in layer:named_parameters() do
        parameter:detach():copy_(stack[name:gsub("_l0", suffix)]:detach())
      end
      return (layer(input))
    end
    local first = single("_l0", x)
    ddp.manual_seed(1)
    local output = stack(x)
    ddp.manual_seed(1)
    assert_close(output, single("_l1", nn.functional.dropout(first, 0.5)), 1e-12)
    assert_close(stack:eval()(x), single("_l1", first), 1e-12)
  end)

  it("start uniform within 1 / sqrt(hidden_size)", function()
    local values = flattened(unpack(nn.LSTM(4, 16):parameters()))
    assert_close({ values:amin(), values:amax(), values:std() }, { -0.25, 0.25, 0.25 / math.sqrt(3) }, 0.04)
  end)

  it("say to detach or reset a state that is kept between steps", function()
    local lstm, x = make("LSTM", 2, 3), random(3, 2, 2)
    local output, state = lstm(x)
    output:sum():backward()
    assert_raises(function()
      lstm(x, state):sum():backward()
    end, "hidden state", "detach or reset it")
  end)

  it("take the input and the state by name", function()
    local lstm, gru, x, h, c = make("LSTM", 2, 3), make("GRU", 2, 3), random(4, 5, 2), random(1, 5, 3), random(1, 5, 3)
    assert_close({ lstm(x, { hx = { h, c } }) }, { lstm(x, { h, c }) })
    assert_close({ gru({ input = x, hx = h }) }, { gru(x, h) })
    assert_raises(function()
      gru(x, { state = h })
    end, 'unknown option "state"')
  end)

  it("name what is wrong with their arguments", function()
    local lstm, x, h = make("LSTM", 2, 3), random(4, 5, 2), random(1, 5, 3)
    for message, given in pairs({
      ["the input must have shape (steps, batch, 2) or (steps, 2), not {4, 5, 3}"] = { random(4, 5, 3) },
      ["the input is float32, but the weights are float64"] = { x:float() },
      ["the input {0, 5, 2} has 0 steps"] = { random(0, 5, 2) },
      ["the input must be a tensor"] = { 1 },
      ["the state must be a list { h, c }, not a tensor"] = { x, h },
      ["c of the state { h, c } must be a tensor"] = { x, { h } },
      ["the cell state must have shape {1, 5, 3}"] = { x, { h, random(5, 1, 3) } },
    }) do
      assert_raises(function()
        lstm(unpack(given))
      end, "LSTM: " .. message)
    end
    lstm.bias_hh_l0 = nn.Parameter(random(3))
    assert_raises(function()
      lstm(x)
    end, "bias_hh_l0", "{12}")
    assert_raises(function()
      nn.GRU(2, 0)
    end, "GRU: hidden_size must be a whole number of at least 1")
  end)
end)
