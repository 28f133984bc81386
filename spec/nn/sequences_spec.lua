local ddp = require("ddp")
local layers = require("spec.support.layers")
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")

local nn, rnn, tensor = ddp.nn, ddp.nn.utils.rnn, layers.tensor
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

describe("sequences of different lengths", function()
  local list = { tensor({ 1, 2 }), tensor({ 3, 4, 5 }), tensor({ 6 }) }

  it("are padded on either side, and come back", function()
    local padded = rnn.pad_sequence(list)
    assert_close(padded, { { 1, 3, 6 }, { 2, 4, 0 }, { 0, 5, 0 } })
    assert_close(rnn.unpad_sequence(padded, { 2, 3, 1 }), list)
    local with_empty = { list[1], list[1]:narrow(1, 1, 0), list[3] }
    assert_close(rnn.pad_sequence(with_empty, true, -1, "left"), { { 1, 2 }, { -1, -1 }, { -1, 6 } })
    layers.assert_differentiable(function(...)
      return rnn.pad_sequence({ ... })
    end, { layers.random(2, 2), layers.random(3, 2) })
  end)

  it("are packed in PyTorch's order, and come back", function()
    local packed = rnn.pack_sequence(list, { enforce_sorted = false })
    assert_close(packed, {
      data = { 3, 1, 6, 4, 2, 5 },
      batch_sizes = { 3, 2, 1 },
      sorted_indices = { 2, 1, 3 },
      unsorted_indices = { 2, 1, 3 },
    })
    assert_close(rnn.unpack_sequence(packed:to("int64")), list)
    local tenfold = rnn.PackedSequence(packed.data * 10, packed.batch_sizes, packed.sorted_indices)
    assert_close({ rnn.pad_packed_sequence(tenfold, true) }, { rnn.pad_sequence(list, true) * 10, { 2, 3, 1 } })
  end)

  it("pass through a layer as each would alone, with second derivatives", function()
    local layer = nn.LSTM(2, 2, 2, { bidirectional = true }):to(tensors.device):double()
    local sequences = { layers.random(1, 2), layers.random(3, 2), layers.random(2, 2) }
    local output, state = layer(rnn.pack_sequence(sequences, false))
    for position, own in ipairs(rnn.unpack_sequence(output)) do
      local last = { state[1]:select(2, position), state[2]:select(2, position) }
      assert_close({ own, last }, { layer(sequences[position]) }, 1e-10)
    end
    layers.assert_differentiable(function(...)
      return layer(rnn.pack_sequence({ ... }, false)).data
    end, sequences)
  end)

  it("name what does not fit", function()
    local padded = rnn.pad_sequence(list)
    local packed = rnn.pack_sequence(list, false)
    for text, call in pairs({
      ["sequence 2 is longer than the one before it"] = { rnn.pack_sequence, list },
      ["lengths[3] must be a whole number from 1 to 3, not 0"] = { rnn.pack_padded_sequence, padded, { 3, 2, 0 } },
      ["one length for each of the 3 sequences"] = { rnn.pack_padded_sequence, padded, { 3, 2 } },
      ["the shape of sequences[2] must be (L), not {3, 3}"] = { rnn.pad_sequence, { list[1], padded } },
      ["total_length must be a whole number of at least 3"] = { rnn.pad_packed_sequence, packed, { total_length = 2 } },
      ["must be 6, the sum of batch_sizes, not 2"] = { rnn.PackedSequence, list[1], packed.batch_sizes },
      ["never grow, not {1, 2, 3}"] = { rnn.PackedSequence, packed.data, packed.batch_sizes:flip(1) },
      ["packed data must be (rows, 2), not {6}"] = { nn.GRU(2, 2), packed },
      ["GRUCell: the shape of the hidden state must be {3, 2}"] = { nn.GRUCell(3, 2), padded, padded },
    }) do
      assert_raises(function()
        call[1](unpack(call, 2))
      end, text)
    end
  end)

  it("stay on their ranks, with one process's dropout and loss", function()
    ranks.run(3, function(lib, on)
      local dist, sequences = lib.dist, lib.nn.utils.rnn
      local lengths = { 2, 5, 1, 1, 3 }
      local function run(wrap, split)
        lib.manual_seed(1)
        local layer = wrap(lib.nn.GRU(2, 3, 2, { dropout = 0.5, bidirectional = true }):to(dist.device(), "float64"))
        local function pack(padded)
          return sequences.pack_padded_sequence(split(padded:to(dist.device())), lengths, true, false)
        end
        local output = layer(pack(lib.randn({ 5, 6, 2 }, "float64")))
        lib.nn.CrossEntropyLoss()(output.data, pack(lib.randint(1, 6, { 5, 6 })).data):backward()
        return layer.weight_ih_l0.grad, output.data
      end
      local function same(value)
        return value
      end
      local gradient, data = run(lib.nn.DDP, dist.split)
      assert(dist.stats().gathers == 0 and #lib.data.share(data) == on.pick(7, 2, 3))
      on.assert_close({ gradient, data }, { dist.solo(run, same, same) }, 1e-10)
    end)
  end)
end)
