local ranks = require("spec.support.ranks")

--- Each case makes a loader. Its batches on the ranks must be those of one process.
local function equal_one_process(ddp, support)
  local data, dist, F = ddp.data, ddp.dist, ddp.nn.functional
  local loaded = {}
  local function set_of(count, get)
    return {
      size = function()
        return count
      end,
      get = function(_, index)
        loaded[#loaded + 1] = index
        return get(index)
      end,
    }
  end
  local function batch_set_of(count, get_batch)
    return {
      size = function()
        return count
      end,
      is_samplewise = true,
      get_batch = function(_, indices)
        table.move(indices:tolist(), 1, #indices, #loaded + 1, loaded)
        return get_batch(indices)
      end,
    }
  end
  local function stream_of(count)
    return {
      iterate = function(_, epoch)
        return coroutine.wrap(function()
          for number = 1, count do
            coroutine.yield(ddp.rand(2) + number * epoch, "line " .. math.random(100))
          end
        end)
      end,
    }
  end
  local function noisy(index)
    return ddp.randn(2) + index, math.random()
  end
  local function pad(samples)
    local longest, rows, names = 0, {}, {}
    for _, sample in ipairs(samples) do
      longest = math.max(longest, #sample[1])
    end
    for position, sample in ipairs(samples) do
      rows[position], names[position] = F.pad(sample[1], { longest - #sample[1], 0 }), sample[2]
    end
    return { ids = ddp.stack(rows), by_time = ddp.stack(rows, 2), longest = longest }, names, ddp.rand(#samples)
  end
  local function ragged(index)
    return ddp.arange(index * 5 % 7 + 1), "n" .. index
  end
  local rows = data.TensorDataset(ddp.arange(26):view(13, 2), ddp.arange(13):double())
  local Object = {}
  local centred = setmetatable({}, { __index = rows })
  function centred.get_batch(_, indices, pass)
    local x, coming = rows:get_batch(indices):float(), pass.coming(1)
    return x - x:mean(1), x * (coming and coming:sum():item() or 0)
  end

  -- `loads_all` marks those of which a rank cannot load its samples alone.
  local stored = {}
  local cases = {
    tensors = { rows, shuffle = true },
    ["draws in get"] = { set_of(13, noisy), shuffle = true, seed = 4 },
    ["a fraction on one rank"] = {
      set_of(13, function(index)
        return index == 3 and 3.5 or index,
          { whole = { index, 2 }, late = index < 12 and 1 or 0.5, odd = index % 2 == 1 }
      end),
    },
    strings = {
      set_of(13, function(index)
        return index, "n" .. index, { path = "p" .. index, words = { "a", "b" .. index } }
      end),
      shuffle = true,
    },
    ["only get_batch"] = {
      batch_set_of(13, function(indices)
        return indices:unsqueeze(2):expand(-1, 2) * 2, { half = indices / 2 }
      end),
    },
    ["a get_batch with strings"] = {
      batch_set_of(12, function(indices)
        return indices, require("pl.tablex").imap(tostring, indices:tolist())
      end),
    },
    ["a get_batch that mixes rows"] = { centred, shuffle = true },
    ["a subset of one that mixes rows"] = { data.Subset(centred, { 9, 8, 1, 2, 3, 13, 4, 5, 12 }) },
    ["a get_batch that draws"] = {
      loads_all = true,
      batch_set_of(13, function(indices)
        return ddp.randn(#indices, 3), indices * math.random()
      end),
    },
    ["a get_batch that pads"] = {
      loads_all = true,
      batch_set_of(13, function(indices)
        return ddp.arange(indices:max():item(), { device = "cpu" }):le(indices:unsqueeze(2))
      end),
    },
    ["a time-major get_batch"] = {
      loads_all = true,
      batch_set_of(13, function(indices)
        return ddp.stack({ indices, -indices })
      end),
    },
    collate_fn = { set_of(13, ragged), collate_fn = pad, shuffle = true },
    ["collate_fn on objects"] = {
      loads_all = true,
      set_of(13, function(index)
        return setmetatable({ ragged(index) }, Object)
      end),
      collate_fn = pad,
    },
    ["a collate_fn that changes its samples"] = {
      set_of(13, function(index)
        stored[index] = stored[index] or { ids = { index }, weight = ddp.ones(1, { device = "cpu" }) }
        return stored[index]
      end),
      collate_fn = function(samples)
        for position, sample in ipairs(samples) do
          table.insert(sample.ids, 0)
          samples[position] = ddp.tensor(sample.ids, { device = "cpu" }) * sample.weight:mul_(2)
        end
        return ddp.stack(samples)
      end,
    },
    ["collate_fn on get_batch"] = {
      batch_set_of(13, function(indices)
        return indices * 3
      end),
      collate_fn = ddp.stack,
    },
    stream = { stream_of(13) },
    ["a stream with a limit"] = { stream_of(math.huge), limit = 3 },
    ["a list as sampler"] = { set_of(13, noisy), sampler = { 5, 5, 13, 1, 2, 9, 4 } },
    ["an endless sampler"] = {
      rows,
      limit = 3,
      sampler = function()
        return function()
          return math.random(13)
        end
      end,
    },
    weights = { rows, sampler = data.WeightedRandomSampler(ddp.arange(13), 20), drop_last = true },
    batch_sampler = {
      set_of(13, ragged),
      collate_fn = pad,
      batch_sampler = function(epoch)
        return { { 3, epoch, 8, 9 }, { 13 }, ddp.randperm(13):narrow(1, 1, 5) }
      end,
    },
    subsets = { data.ConcatDataset({ data.random_split(set_of(13, noisy), { 0.6, 0.4 }) }), shuffle = true },
    ["a subset of tensors"] = { data.Subset(rows, { 9, 8, 1, 2, 3, 13, 4, 4 }) },
  }

  local function plain(value)
    if ddp.is_tensor(value) then
      return { value.dtype, value.shape, value:tolist() }
    end
    return type(value) == "table" and require("pl.tablex").map(plain, value) or value
  end
  local function loader_of(case)
    local options = { global_batch_size = not case.batch_sampler and 6 or nil, device = dist.device() }
    for name, value in pairs(case) do
      options[name] = name ~= 1 and name ~= "limit" and name ~= "loads_all" and value or nil
    end
    return data.Loader(case[1], options)
  end
  --- Two epochs. After the first batch of the second, another loader goes on from the state.
  local function batches_of(case)
    local loader, seen = loader_of(case), {}
    local function take(next_batch, most)
      for _ = 1, most do
        local values = { next_batch() }
        if #values == 0 then
          break
        end
        local first = ddp.is_tensor(values[1]) and values[1] or values[1].ids
        assert(dist.world_size() == 1 or first.split_dim)
        seen[#seen + 1] = plain(values)
      end
    end
    take(loader:batches(case.limit), math.huge)
    local next_batch = loader:batches(case.limit)
    take(next_batch, 1)
    if dist.world_size() > 1 then
      local resumed = loader_of(case)
      resumed:load_state_dict(loader:state_dict())
      loader, next_batch = resumed, resumed:batches(case.limit)
    end
    take(next_batch, math.huge)
    return { seen, loader:state_dict() }
  end

  local write = require("pl.pretty").write
  for name, case in pairs(cases) do
    loaded = {}
    local actual, own_count = batches_of(case), #loaded
    loaded = {}
    local expected = dist.solo(batches_of, case)
    assert(#expected[1] >= 4, name)
    assert(require("pl.tablex").deepcompare(actual, expected), name .. write(actual, "") .. write(expected, ""))
    assert(case.loads_all or dist.all_reduce(own_count, "sum") == #loaded, name .. ": some samples were loaded twice")
  end

  local before = dist.stats()
  for x in data.Loader(rows, { global_batch_size = 5 }):batches() do
    assert(x.split_dim == 1)
  end
  assert(dist.stats().collectives - before.collectives == 3 and dist.stats().bytes - before.bytes <= 3 * 64)

  -- Features that were computed from global batches.
  local features = dist.split(ddp.arange(7) * 2)
  local by_row = set_of(7, function(index)
    return features[index]
  end)
  for _, set in ipairs({ data.TensorDataset(features), by_row }) do
    support.assert_close(data.Loader(set, { global_batch_size = 7 }):batches()(), ddp.arange(7) * 2, 0)
  end

  support.assert_raises(function()
    data.Loader(by_row, { batch_size = 1 }):batches()()
  end, "reads a split tensor", "dist.cat")

  -- With batches of their own, ranks send nothing, and an empty share keeps its form.
  before = dist.stats()
  local batch, names = data.Loader(set_of(2, ragged), { batch_size = 1, collate_fn = pad }):batches()()
  assert(#batch.ids == support.pick(1, 1, 0) and #names == #batch.ids and not batch.ids.split_dim)
  local numbers = data.Loader(stream_of(5), { batch_size = 2 }):batches()():floor():select(2, 1)
  support.assert_close(numbers, support.pick({ 1, 2 }, { 3, 4 }, { 5 }), 0)
  assert(dist.stats().collectives == before.collectives)
end

local function stop_together(ddp, support)
  local data, dist, rank = ddp.data, ddp.dist, ddp.dist.rank()
  local function assert_stops(set, options, ...)
    options = options or {}
    options.global_batch_size = 4
    support.assert_raises(function()
      for _ in data.Loader(set, options):batches() do
      end
    end, ...)
  end
  local function set_of(count, get)
    return {
      size = function()
        return count
      end,
      get = get,
    }
  end

  local values = ddp.arange(100):float()
  local changed = values:clone()
  changed[77] = rank
  assert_stops(
    data.TensorDataset(changed),
    nil,
    "data sets differ",
    "rank 1  TensorDataset(100 samples)",
    "whole of it"
  )
  local large = ddp.zeros({ 2 ^ 14, 1 }, { dtype = "uint8", device = "cpu" })
  large:narrow(1, 2 ^ 14 - 200, 200):fill_(rank)
  assert_stops(data.TensorDataset(large:expand(-1, 2 ^ 14)), nil, "data sets differ")
  assert_stops(data.TensorDataset(ddp.ones(8 + rank)), nil, "rank 1  TensorDataset(9 samples)")
  assert_stops(data.Subset(data.TensorDataset(values), { 1, 2 + rank }), nil, "data sets differ")
  local own_values = values + rank
  assert_stops(
    set_of(100, function(_, index)
      return own_values[index]
    end),
    nil,
    "data sets differ",
    "sample 1 hashes"
  )
  assert_stops(
    set_of(9, function(_, index)
      return index * dist.rank()
    end),
    nil,
    "data sets differ"
  )
  local mixing = set_of(100)
  function mixing.get_batch(_, indices)
    return indices:masked_fill(indices:eq(97), rank)
  end
  assert_stops(mixing, nil, "data sets differ", "samples 97 to 100")
  assert_stops(set_of(9 + rank, math.abs), nil, "rank 1  a data set of 10 samples")
  local function counting(first, last)
    return {
      iterate = function()
        return require("pl.seq").range(first, last)
      end,
    }
  end
  assert_stops(counting(1 + rank, 20), nil, "data sets differ", "a stream")
  assert_stops(counting(1, 8 + rank), nil, "different batches", "rank 0  the end, after 8 samples")
  local rows = data.TensorDataset(values)
  assert_stops(rows, { shuffle = true, seed = rank }, "rank 1  samples 1 to 4 of epoch 1, with seed 1")
  assert_stops(rows, { sampler = { 1, 2 + rank } }, "different orders")

  -- A generator that appears only after the loader has looked must be seeded for each sample.
  local function drawing(seeds_each)
    return set_of(12, function(self, index)
      self.generator = not seeds_each and self.generator or ddp.Generator():manual_seed(index)
      return ddp.rand({ 1 }, { generator = self.generator }), ddp.rand({ 1 }, { generator = self.generator })
    end)
  end
  assert_stops(drawing(false), nil, "ddp.Generator", "is_samplewise = false")
  assert(#data.Loader(drawing(true), { global_batch_size = 12 }):batches()() == 12)

  -- A cache may differ.
  local cache = { [rank + 1] = rank + 1 }
  local cached = set_of(9, function(_, index)
    cache[index] = cache[index] or index
    return cache[index]
  end)
  support.assert_close(data.Loader(cached, { global_batch_size = 9 }):batches()(), ddp.arange(9), 0)

  -- What one process would raise, all do, and they can go on together.
  assert_stops(
    set_of(4, function(_, index)
      return ddp.zeros(index < 3 and 1 or 2)
    end),
    nil,
    "float32 {1} in sample 1, but float32 {2} in sample 3"
  )
  local next_batch = data
    .Loader(
      set_of(8, function(_, index)
        return index ~= 4 and index or error("a damaged file")
      end),
      { global_batch_size = 4 }
    )
    :batches()
  local succeeded, problem = pcall(next_batch)
  assert(not succeeded and problem:find(support.pick("rank 1 could not load.*", "^[^:]*:%d+: ") .. "a damaged file"))
  support.assert_close(next_batch(), { 5, 6, 7, 8 }, 0)

  -- A loader that one rank has used alone.
  local function used_alone(options)
    local loader = data.Loader(
      set_of(4, function()
        return math.random()
      end),
      options
    )
    if rank == 0 then
      dist.solo(function()
        loader:batches()()
      end)
    end
    return loader
  end
  local ahead = used_alone({ global_batch_size = 4, shuffle = true })
  support.assert_raises(function()
    ahead:batches()()
  end, "rank 0  samples 1 to 4 of epoch 2")
  local expected = dist.solo(function()
    local loader = used_alone({ global_batch_size = 4 })
    if rank > 0 then
      loader:batches()
    end
    return loader:batches()()
  end)
  support.assert_close(used_alone({ global_batch_size = 4 }):batches()(), expected, 0)

  -- Rank 1 skips the rest of a step. It meets rank 0 in that step, and then one batch behind.
  next_batch = data.Loader(rows, { global_batch_size = 4 }):batches()
  local x = next_batch()
  support.assert_raises(function()
    local _ = rank == 0 and x:sum() or next_batch()
  end, "ranks disagree", "global batch", "none may skip a batch", "pcall")
  support.assert_raises(function()
    next_batch()
  end, "different batches", "rank 0  samples 5 to 8", "rank 1  samples 9 to 12", "pcall")
end

describe("global batches", function()
  it("are one process's from every kind of data set and order, also after resuming", function()
    ranks.run(3, equal_one_process)
  end)

  it("stop all ranks that have different data, are at different batches, or fail to load", function()
    ranks.run(2, stop_together)
  end)
end)
