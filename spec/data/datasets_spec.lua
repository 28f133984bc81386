local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local data = ddp.data

local function numbers(count)
  return data.TensorDataset(ddp.arange(count))
end

local function epoch(loader, limit)
  local batches = {}
  for batch in loader:batches(limit) do
    batches[#batches + 1] = batch:tolist()
  end
  return batches
end

local function all_of(dataset, options)
  options = options or {}
  options.batch_size = 10000
  return epoch(data.Loader(dataset, options))[1]
end

local function counting(last)
  return {
    iterate = function()
      return ipairs(ddp.arange(last):tolist())
    end,
  }
end

describe("data sets made of others", function()
  it("take samples by index, and one after another", function()
    local subset = data.Subset(numbers(9), ddp.tensor({ 7, 2, 7 }, "int64"))
    assert.same({ 7, 2, 7 }, all_of(subset))
    assert.same({ 1, 2, 7, 2, 7, 1 }, all_of(data.ConcatDataset({ numbers(2), numbers(0), subset, numbers(1) })))
    assert.same({ 2 }, all_of(data.Subset(subset, { 2 })))
  end)

  it("split at random into parts that share no sample, by the script's seed or their own", function()
    local function split(seed, ...)
      ddp.manual_seed(seed)
      return require("pl.tablex").imap(all_of, { data.random_split(numbers(23), ...) })
    end
    local parts = split(1, { 0.5, 0.3, 0.2 })
    assert.same({ 12, 7, 4 }, { #parts[1], #parts[2], #parts[3] })
    assert.same(parts, split(1, { 12, 7, 4 }))
    assert.not_same(parts, split(2, { 12, 7, 4 }))
    assert.same(split(1, { 20, 3 }, { seed = 5 }), split(2, { 20, 3 }, { seed = 5 }))
    local joined = require("pl.List")(parts[1]):extend(parts[2]):extend(parts[3]):sort()
    assert.same(ddp.arange(23):tolist(), joined)
  end)

  it("draw for a sample by its first index, so that parts of made-up data differ", function()
    local made_up = { size = numbers(6).size, tensors = { ddp.arange(6) } }
    function made_up.get()
      return math.random()
    end
    ddp.manual_seed(1)
    local all, later_draw = all_of(made_up), math.random()
    ddp.manual_seed(1)
    assert.equal(later_draw, math.random())
    assert.same({ all[5], all[2] }, all_of(data.Subset(made_up, { 5, 2 })))
    assert.not_equal(all[1], all[2])
  end)
end)

describe("a loader's order", function()
  it("follows a sampler or a batch_sampler", function()
    local by_sample = data.Loader(numbers(9), { batch_size = 2, sampler = { 9, 1, 9 } })
    local by_batch = data.Loader(numbers(9), { batch_sampler = { { 4 }, { 3, 2, 1 } } })
    assert.same({ { { 9, 1 }, { 9 } }, 2 }, { epoch(by_sample), by_sample:size() })
    assert.same({ { { 4 }, { 3, 2, 1 } }, 2 }, { epoch(by_batch), by_batch:size() })
  end)

  it("draws in proportion to weights, anew in each epoch", function()
    local loader =
      data.Loader(numbers(3), { batch_size = 4000, sampler = data.WeightedRandomSampler({ 1, 0, 3 }, 4000) })
    local drawn = loader:batches()()
    assert.equal(0, drawn:eq(2):sum():item())
    assert.near(3000, drawn:eq(3):sum():item(), 110)
    assert.is_false(drawn:equal(loader:batches()()))
    local once = all_of(numbers(4), { sampler = data.WeightedRandomSampler({ 1, 5, 0, 2 }, 3, false) })
    table.sort(once)
    assert.same({ 1, 2, 4 }, once)
  end)

  it("ends an epoch at a limit, or where a stream does", function()
    local loader = data.Loader(numbers(9), { batch_size = 2 })
    assert.same({ { { 1, 2 }, { 3, 4 } }, { { 1, 2 } }, 2 }, { epoch(loader, 2), epoch(loader, 1), loader.epochs_done })
    assert.same({ { 1, 2 }, { 3, 4 }, { 5 } }, epoch(data.Loader(counting(5), { batch_size = 2 })))
    assert.same({ { 1, 2 }, { 3, 4 } }, epoch(data.Loader(counting(5), { batch_size = 2, drop_last = true })))
  end)

  it("gives a collate_fn each sample as one value, or as a list of several", function()
    local function first_batch(dataset)
      return data.Loader(dataset, { batch_size = 2, collate_fn = require("pl.tablex").copy }):batches()()
    end
    assert.equal(2, first_batch(numbers(3))[2]:item())
    assert.same({ { 1, 1 }, { 2, 2 } }, first_batch(counting(3)))
  end)

  it("says what is wrong with data sets and samplers", function()
    local batches = "the first batch of a loader"
    local function with_positions(list)
      return function()
        return ipairs(list)
      end
    end
    for text, call in pairs({
      ["from 1 to 3, not 0"] = { data.Subset, numbers(3), { 0, 1 } },
      ["from 1 to 3, not nil"] = { data.Subset, numbers(3), { 1, nil, 3 } },
      ["starts at position 1"] = { data.Subset, numbers(3), { [0] = 1, 2 } },
      ["add up to the data set's 3"] = { data.random_split, numbers(3), { 2, 2 } },
      ["a list of data sets"] = { data.ConcatDataset, numbers(3), numbers(2) },
      ["datasets[1] must be a table with size()"] = { data.ConcatDataset, { counting(3) } },
      ["negative"] = { data.WeightedRandomSampler, { 1, -1 } },
      ["cannot draw 2 samples without replacement"] = { data.WeightedRandomSampler, { 1, 0 }, 2, false },
      ["sampler's indices must be a whole number from 1 to 3, not 4"] = { batches, numbers(3), { sampler = { 4 } } },
      ["a weight for each sample"] = { batches, numbers(3), { sampler = data.WeightedRandomSampler({ 1, 2 }) } },
      ["sampler must be a list"] = { batches, numbers(3), { sampler = 3 } },
      ["shuffle cannot be given with it"] = { batches, numbers(3), { sampler = { 1 }, shuffle = true } },
      ["batch_size cannot be given with it"] = { batches, numbers(3), { batch_sampler = { { 1 } }, batch_size = 2 } },
      ["must be a list of indices"] = { batches, numbers(3), { batch_sampler = { 1, 2 } } },
      ["the sampler gave 2 values at once"] = { batches, numbers(3), { sampler = with_positions({ 3, 3 }) } },
      ["batch_sampler gave 2 values"] = { batches, numbers(3), { batch_sampler = with_positions({ { 3 } }) } },
      ["has no index"] = { batches, numbers(3), { batch_sampler = { {} } } },
      ["a stream has no indices"] = { batches, counting(3), { shuffle = true } },
      ["an iterator or a list"] = { batches, { iterate = os.clock }, {} },
      ["limit must be a whole number"] = { batches, numbers(3), {}, 1.5 },
      ["the stream has no size()"] = { data.Loader(counting(3)).size, data.Loader(counting(3)) },
    }) do
      tensors.assert_raises(function()
        if call[1] == batches then
          data.Loader(call[2], call[3]):batches(call[4])()
        else
          call[1](unpack(call, 2))
        end
      end, text)
    end
  end)
end)
