local ddp = require("ddp")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")

local data = ddp.data

local function numbers(count, options)
  return data.Loader(data.TensorDataset(ddp.arange(count)), options)
end

local function epoch(loader)
  local batches = {}
  for batch in loader:batches() do
    batches[#batches + 1] = batch:tolist()
  end
  return batches
end

local function dataset(count, get)
  return {
    size = function()
      return count
    end,
    get = function(_, index)
      return get(index)
    end,
  }
end

describe("data.Loader", function()
  it("keeps or drops a short last batch", function()
    local loader, dropping = numbers(5, { batch_size = 2 }), numbers(5, { global_batch_size = 2, drop_last = true })
    assert.same({ { 1, 2 }, { 3, 4 }, { 5 } }, epoch(loader))
    assert.same({ { 1, 2 }, { 3, 4 } }, epoch(dropping))
    assert.same({ 3, 2, 1 }, { loader:size(), dropping:size(), loader.epochs_done })
    assert.same({}, epoch(numbers(0, { shuffle = true })))
  end)

  it("shuffles by seed and epoch alone, and leaves the random stream alone", function()
    local function orders(seed)
      local loader = numbers(30, { batch_size = 30, shuffle = true, seed = seed })
      return { epoch(loader)[1], epoch(loader)[1] }
    end
    ddp.manual_seed(1)
    local first, draw = orders(), ddp.rand(3):tolist()
    ddp.manual_seed(1)
    assert.same(draw, ddp.rand(3):tolist())
    assert.same(first, orders(0))
    assert.not_same(first[1], first[2])
    assert.not_same(first[2], orders(1)[1])
    table.sort(first[2])
    assert.same(ddp.arange(30):tolist(), first[2])
  end)

  it("starts the next epoch after a break", function()
    local options = { batch_size = 4, shuffle = true }
    local whole, broken = numbers(20, options), numbers(20, options)
    epoch(whole)
    broken:batches()()
    assert.same(epoch(whole), epoch(broken))
    assert.equal(2, broken.epochs_done)
  end)

  it("finishes an interrupted epoch from its state, also with another batch size", function()
    local loader = numbers(10, { batch_size = 4, shuffle = true, seed = 5 })
    epoch(loader)
    local next_batch = loader:batches()
    next_batch()
    local resumed = numbers(10, { batch_size = 6, shuffle = true })
    resumed:load_state_dict(loader:state_dict())
    assert.same({ ddp.cat({ next_batch(), (next_batch()) }):tolist() }, epoch(resumed))
    assert.same(epoch(loader)[1], { unpack(epoch(resumed)[1], 1, 4) })
    tensors.assert_raises(function()
      numbers(9):load_state_dict(loader:state_dict())
    end, "must be 9", "not 10")
  end)

  it("stacks whatever get returns", function()
    local set = dataset(2, function(i)
      return ddp.full({ 2 }, i), i, { half = i / 2, row = { i, 7 }, name = "n" .. i, odd = i == 1 }
    end)
    local x, y, extra = data.Loader(set, { batch_size = 2, device = tensors.device }):batches()()
    assert.same({ { 1, 1 }, { 2, 2 } }, x:tolist())
    assert.same({ "int64", { 1, 2 } }, { y.dtype, y:tolist() })
    assert.same({ "float32", { 0.5, 1 } }, { extra.half.dtype, extra.half:tolist() })
    assert.same({ { 1, 7 }, { 2, 7 } }, extra.row:tolist())
    assert.same({ { "n1", "n2" }, { true, false } }, { extra.name, extra.odd:tolist() })
    assert.equal(ddp.zeros({ 1 }, { device = tensors.device }).device, extra.row.device)
  end)

  it("gives each rank its contiguous share, and empty ones keep their shape and dtype", function()
    local code = [[
      local ddp = require("ddp")
      local rows = ddp.arange(9):view(9, 1):double()
      local by_sample = { size = function() return 9 end, get = function(_, i) return rows:select(1, i) end }
      local function shares(set, options)
        local parts = {}
        for x in ddp.data.Loader(set, options):batches() do
          assert(x.split_dim == (options.global_batch_size and 1))
          x = x.split_dim and ddp.data.share(x) or x
          assert(x.dtype == "float64" and x:dim() == 2 and x:size(2) == 1)
          local slots, texts = ddp.zeros(3, 2), {}
          for row = 1, x:size(1) do
            slots[{ ddp.dist.rank() + 1, row }] = x[row]:item()
          end
          for position, share in ipairs(ddp.dist.all_reduce(slots):tolist()) do
            texts[position] = table.concat(share, ","):gsub(",?0", "")
          end
          parts[#parts + 1] = table.concat(texts, "|")
        end
        ddp.dist.print(table.concat(parts, " "))
      end
      shares(ddp.data.TensorDataset(rows), { global_batch_size = 4 })
      shares(by_sample, { global_batch_size = 4 })
      shares(by_sample, { batch_size = 2 })
      shares(by_sample, { global_batch_size = 5, shuffle = true, seed = 3 })
    ]]
    local lines = require("pl.stringx").splitlines(process.assert_succeeded(process.run_code(code, { ranks = 3 })))
    assert.same({ "1,2|3|4 5,6|7|8 9||", "1,2|3|4 5,6|7|8 9||", "1,2|3,4|5,6 7|8|9" }, { unpack(lines, 1, 3) })
    local alone = epoch(numbers(9, { global_batch_size = 5, shuffle = true, seed = 3 }))
    assert.equal(table.concat(alone[1], ",") .. " " .. table.concat(alone[2], ","), (lines[4]:gsub("|", ",")))
  end)

  it("says what is wrong with its arguments and samples", function()
    for text, options in pairs({
      ["not both"] = { batch_size = 1, global_batch_size = 2 },
      ["at least 1, not 0"] = { global_batch_size = 0 },
      ["not 1.5"] = { batch_size = 1.5 },
      ['unknown option "shufle"'] = { shufle = true },
      ["gpu"] = { device = "gpu" },
    }) do
      local set = data.TensorDataset(ddp.zeros(3))
      tensors.assert_raises(function()
        data.Loader(set, options)
      end, text)
    end
    tensors.assert_raises(function()
      data.Loader(ddp.zeros(3))
    end, "size() and get(i)")
    tensors.assert_raises(function()
      data.TensorDataset(ddp.zeros(3), ddp.zeros(4))
    end, "4 rows", "has 3")
    tensors.assert_raises(function()
      data.Loader(dataset(2, ddp.zeros), { batch_size = 2 }):batches()()
    end, "float32 {1} in sample 1", "float32 {2} in sample 2")
  end)
end)
