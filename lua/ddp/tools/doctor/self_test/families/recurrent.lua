--- cuDNN's LSTM and GRU. In 16 bits it rounds the states at each step.
local comparison = require("ddp.tools.doctor.self_test.comparison")
local inputs = require("ddp.tools.doctor.self_test.inputs")
local nn = require("ddp.nn")

local normal = inputs.normal

---@param add ddp.doctor.Add
---@param multiprocessors integer
return function(add, multiprocessors)
  local options = { precisions = comparison.ALL_PRECISIONS, slack = 2 }
  local hidden, batch = 8 * math.ceil(multiprocessors / 16), 4 * math.ceil(multiprocessors / 16)
  local state = normal({ 4, batch, hidden })
  local function stacked_lstm()
    return nn.LSTM(8, hidden, { num_layers = 2, bidirectional = true })
  end
  add(
    "LSTM, two layers in both directions",
    { stacked_lstm, normal({ 6, batch, 8 }), state, state },
    function(lstm, x, h, c)
      local output, last = lstm(x, { h, c })
      return output, last[1], last[2]
    end,
    options
  )
  local function plain_lstm()
    return nn.LSTM(5, 7, { bias = false, batch_first = true })
  end
  add("LSTM, odd sizes and no first state", { plain_lstm, normal({ 3, 6, 5 }) }, function(lstm, x)
    return (lstm(x))
  end, options)
  local function stacked_gru()
    return nn.GRU(8, hidden, { num_layers = 2, bidirectional = true })
  end
  add("GRU", { stacked_gru, normal({ 6, batch, 8 }), state }, function(gru, x, h)
    return gru(x, h)
  end, options)
end
