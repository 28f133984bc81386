local ddp = require("ddp")
local fixture = require("spec.nn.transformer_fixture")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")

local nn = ddp.nn

local function wave(shape, phase)
  local count = ddp.empty(shape):numel()
  return (ddp.arange(count, { device = tensors.device }):double() * 1.7 + phase):sin():reshape(shape)
end

describe("transformer layers", function()
  local x = wave({ 2, 3, 4 }, 0)
  local padding, causal = layers.tensor({ { 0, 0, 1 }, { 0, 0, 0 } }):gt(0), wave({ 3, 3 }, 0):lt(2):triu(1)
  local cases = {
    layer_norm = { nn.LayerNorm({ 3, 4 }), x },
    rms_norm = { nn.RMSNorm(4), x },
    group_norm = { nn.GroupNorm(3, 3), x },
    padded = { nn.MultiheadAttention(4, 2, { batch_first = true }), x, x, x, padding, { attn_mask = causal } },
    causal = {
      nn.MultiheadAttention(4, 2, { bias = false, batch_first = true }),
      x,
      x,
      x,
      { need_weights = false, is_causal = true },
    },
    cross = {
      nn.MultiheadAttention(4, 2, { add_bias_kv = true, add_zero_attn = true, kdim = 2, vdim = 3 }),
      x,
      wave({ 4, 3, 2 }, 1),
      wave({ 4, 3, 3 }, 2),
      { need_weights = false, attn_mask = wave({ 6, 2, 4 }, 3) },
    },
    unbatched = { nn.MultiheadAttention(4, 2), x[1], x[2], x[2], { average_attn_weights = false } },
  }
  for name, case in pairs(cases) do
    it("train as in PyTorch: " .. name, function()
      local layer, state, names = case[1]:to(tensors.device):double(), {}, {}
      for key, value in pairs(layer:state_dict()) do
        state[key], names[#names + 1] = wave(value.shape, #key), key
      end
      table.sort(names)
      assert.equal(fixture[name].names, table.concat(names, " "))
      layer:load_state_dict(state)
      local optimizer, results = ddp.optim.SGD(layer:parameters(), { lr = 0.1 }), nil
      for _ = 1, 3 do
        optimizer:zero_grad()
        local output, weights = layer(unpack(case, 2))
        results = ddp.cat({ output:flatten(), weights and weights:flatten() })
        local loss = (results * wave(results.shape, 5)):sum()
        loss:backward()
        optimizer:step()
      end
      tensors.assert_close(results, fixture[name].last, 1e-6)
    end)
  end

  it("name what does not fit", function()
    local layer = nn.MultiheadAttention(4, 2):to(tensors.device):double()
    tensors.assert_raises(function()
      nn.MultiheadAttention(5, 2)
    end, "a multiple of num_heads (2)")
    tensors.assert_raises(function()
      layer(x, x[1], x)
    end, "(L, N, 4)", "{3, 4}")
    tensors.assert_raises(function()
      layer(x, x, x, padding)
    end, "key_padding_mask must have shape {3, 2}")
  end)
end)
