--- Small models and how to call them, as in make_training_fixture.py. Ranks use them too.
---
--- A case is a function that makes the model, and one that calls it and lists the results. The second is given
--- `batch(x, dim)`, which may split a tensor over the ranks.
local ddp = require("ddp")
local device = require("spec.support").device

local nn, functional_call = ddp.nn, ddp.func.functional_call
local parametrizations, parametrize, rnn = nn.utils.parametrizations, nn.utils.parametrize, nn.utils.rnn

local function wave(shape, phase)
  local counts = ddp.arange(ddp.empty(shape):numel(), { dtype = "float64", device = device })
  return ((counts * counts * 0.37 + phase):sin() / 2):reshape(shape)
end

local rows, steps, memory = wave({ 4, 4 }, 0), wave({ 5, 4, 4 }, 1), wave({ 3, 4, 4 }, 2)
local labels = ddp.tensor({ 3, 1, 4, 2 }, { dtype = "int64", device = device })
local lengths = ddp.tensor({ 2, 4, 1, 4 }, { dtype = "int64", device = device })
local padding = ddp.arange(5, { device = device }):gt(lengths:unsqueeze(2))

local function on_rows(layer, batch)
  return layer(batch(rows))
end

local function on_images(layer, batch)
  return layer(batch(wave({ 4, 2, 3, 3 }, 3)))
end

local function twice_on_rows(layer, batch)
  return layer(batch(rows), layer(batch(rows)))
end

local function on_packed(layer, batch, hx)
  local output, state = layer(rnn.pack_padded_sequence(batch(steps, 2), batch(lengths), { enforce_sorted = false }), hx)
  local padded = rnn.pad_packed_sequence(output, { padding_value = 0.5, total_length = 5 })
  return padded, unpack(type(state) == "table" and state or { state })
end

local function adapted(layer, batch)
  local names, values, weights = {}, {}, {}
  for name, parameter in layer:named_parameters() do
    names[#names + 1], values[#values + 1], weights[name] = name, parameter, parameter
  end
  for _ = 1, 2 do
    local loss = functional_call(layer, weights, batch(rows)):sin():sum()
    for position, slope in ipairs({ ddp.autograd.grad(loss, values, { create_graph = true }) }) do
      values[position] = values[position] - 0.3 * slope
      weights[names[position]] = values[position]
    end
  end
  return functional_call(layer, weights, batch(rows) * 2)
end

local Symmetric = nn.Module:extend("Symmetric")

function Symmetric:init()
  self.gain = nn.Parameter(ddp.ones({}))
end

function Symmetric:forward(x)
  return (x:triu() + x:triu(1):t()) * self.gain
end

local function with_loss(make, target)
  return {
    function()
      local loss, last = make()
      return nn.ModuleDict({ body = nn.Sequential(nn.Linear(4, 4), last or nn.Identity()), loss = loss })
    end,
    function(model, batch)
      return model.loss(model.body(batch(rows)), batch(target))
    end,
  }
end

local function made(class, ...)
  local given = { ... }
  return function()
    return class(unpack(given))
  end
end

local cases = {
  rnn = {
    made(nn.RNN, 4, 3, 2, { bidirectional = true }),
    function(layer, batch)
      return layer(batch(steps, 2), batch(wave({ 4, 4, 3 }, 3), 2))
    end,
  },
  rnn_relu = {
    made(nn.RNN, 4, 3, { nonlinearity = "relu", bias = false, batch_first = true }),
    function(layer, batch)
      return layer(batch(steps:transpose(1, 2)))
    end,
  },
  rnn_cell = { made(nn.RNNCell, 4, 3), twice_on_rows },
  gru_cell = { made(nn.GRUCell, 4, 3, { bias = false }), twice_on_rows },
  lstm_cell = {
    made(nn.LSTMCell, 4, 3),
    function(layer, batch)
      return layer(batch(rows), { layer(batch(rows)) })
    end,
  },
  unbatched_cell = {
    made(nn.LSTMCell, 4, 3),
    function(layer)
      return layer(rows[1], { layer(rows[2]) })
    end,
    is_unbatched = true,
  },
  packed_lstm = {
    made(nn.LSTM, 4, 3, 2, { bidirectional = true }),
    function(layer, batch)
      return on_packed(layer, batch, { batch(wave({ 4, 4, 3 }, 3), 2), wave({ 4, 4, 3 }, 4) })
    end,
  },
  packed_gru = { made(nn.GRU, 4, 3, 2), on_packed },
  packed_rnn = {
    made(nn.RNN, 4, 3, { bidirectional = true }),
    function(layer, batch)
      local output, hidden = layer(rnn.pack_padded_sequence(batch(steps:transpose(1, 2)), { 5, 3, 3, 1 }, true))
      return output.data, hidden
    end,
  },
  encoder = {
    function()
      local layer = nn.TransformerEncoderLayer(4, 2, 6, 0, "gelu", { batch_first = true, norm_first = true })
      return nn.TransformerEncoder(layer, 2)
    end,
    function(layer, batch)
      return layer(batch(steps:transpose(1, 2)), { src_key_padding_mask = batch(padding) })
    end,
  },
  decoder_layer = {
    made(nn.TransformerDecoderLayer, 4, 2, 6, 0, ddp.tanh, { bias = false, norm_first = true }),
    function(layer, batch)
      return layer(batch(memory, 2), batch(steps, 2), { memory_mask = wave({ 3, 5 }, 3) })
    end,
  },
  transformer = {
    made(nn.Transformer, 4, 2, 1, 2, 6, 0),
    function(layer, batch)
      return layer(batch(steps, 2), batch(steps, 2) * 2, {
        tgt_mask = nn.Transformer.generate_square_subsequent_mask(5, device),
        src_key_padding_mask = batch(padding),
        memory_key_padding_mask = padding,
      })
    end,
  },
  mse = with_loss(function()
    return nn.MSELoss(), nn.Softmax(2)
  end, wave({ 4, 4 }, 3)),
  l1 = with_loss(function()
    return nn.L1Loss({ reduction = "none" }), nn.Unflatten(-1, { 2, -1 })
  end, wave({ 4, 2, 2 }, 3)),
  smooth_l1 = with_loss(made(nn.SmoothL1Loss, "sum", 0.3), wave({ 4, 4 }, 3)),
  nll = with_loss(function()
    return nn.NLLLoss(ddp.ones(4), { ignore_index = 4 }), nn.LogSoftmax(-1)
  end, labels),
  cross_entropy = with_loss(made(nn.CrossEntropyLoss, { label_smoothing = 0.1 }), labels),
  bce = with_loss(function()
    return nn.BCEWithLogitsLoss(ddp.ones(4), { pos_weight = ddp.ones(4) })
  end, wave({ 4, 4 }, 3) + 0.5),
  adaptive_softmax = {
    made(nn.AdaptiveLogSoftmaxWithLoss, 4, 7, { 1, 3, 5 }, 1.5, true),
    function(layer, batch)
      local output, loss = layer(batch(rows), batch(labels))
      return output, loss, layer:log_prob(batch(rows)), layer:predict(batch(rows) * 30)
    end,
  },
  parametrize = {
    function()
      local layer = parametrize.register_parametrization(nn.Linear(4, 4), "weight", Symmetric())
      return parametrize.register_parametrization(layer, "weight", nn.Tanh())
    end,
    on_rows,
  },
  weight_norm = {
    function()
      return nn.utils.weight_norm(nn.Conv2d(2, 3, 2), { dim = 2 })
    end,
    on_images,
  },
  whole_weight_norm = {
    function()
      return nn.utils.weight_norm(nn.Linear(4, 3), { dim = false })
    end,
    on_rows,
  },
  parametrized_weight_norm = {
    function()
      return parametrizations.weight_norm(nn.GRUCell(4, 3), "weight_ih")
    end,
    on_rows,
  },
  spectral_norm = {
    function()
      return nn.utils.spectral_norm(nn.ConvTranspose2d(2, 3, 2))
    end,
    on_images,
  },
  parametrized_spectral_norm = {
    function()
      local layer = parametrizations.spectral_norm(nn.Linear(4, 3), { n_power_iterations = 2 })
      return parametrizations.spectral_norm(layer, "bias")
    end,
    function(layer, batch)
      return layer(batch(rows)), layer(batch(rows) * 2)
    end,
  },
  functional_call = {
    function()
      return nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2))
    end,
    adapted,
  },
}

local training = { cases = cases }

--- The values that a case's model starts from.
function training.first_state(model)
  local state = model:state_dict()
  for key, value in pairs(state) do
    state[key] = wave(value.shape, #key)
  end
  return state
end

function training.new_model(case)
  local model = case[1]():to(device):double()
  model:load_state_dict(training.first_state(model))
  return model
end

local function whole(x)
  return x
end

--- Takes some of the fixture's four steps, of which the last is in eval mode, and lists their losses.
function training.losses(case, model, batch, first, last)
  local optimizer, losses = ddp.optim.SGD(model:parameters(), { lr = 0.1 }), {}
  for step = first or 1, last or 4 do
    model:train(step < 4)
    optimizer:zero_grad()
    local loss = 0
    for _, result in ipairs({ case[2](model, batch or whole) }) do
      loss = loss + (result * wave(result.shape, 5)):sum()
    end
    loss:backward()
    optimizer:step()
    losses[#losses + 1] = loss:item()
  end
  return losses
end

return training
