local process = require("spec.support.process")
local ranks = require("spec.support.ranks")

local function lines_of(code, count)
  local lines = {}
  for rank, text in process.assert_succeeded(process.run_code(code, { ranks = count })):gmatch("(%d+)\t(%S+)") do
    lines[tonumber(rank)] = text
  end
  return lines
end

local function draw_as_one_process(ddp, support)
  local data, dist, F, rank = ddp.data, ddp.dist, ddp.nn.functional, ddp.dist.rank()
  local function batch(options)
    return (data.Loader(data.TensorDataset(ddp.ones(7, 40)), options or { global_batch_size = 7 }):batches()())
  end
  local function distinct(number)
    return #require("pl.Set").values(require("pl.Set")(dist.all_gather_object(number)))
  end
  local function draws()
    return { ddp.rand(2), math.random() }
  end
  assert(distinct(ddp.rand(1):item()) == 1 and distinct(math.random()) == 1)

  local scripts = {
    ["a validation split, noise and dropout"] = function()
      local order, x = ddp.randperm(20), batch()
      return { order, ddp.randn_like(x), F.dropout(x, 0.5), ddp.randn(#x, 2), draws() }
    end,
    ["noise under shared = true"] = function()
      ddp.manual_seed(3, { shared = true })
      batch({ batch_size = 2 })
      return { draws(), ddp.randn_like(batch()) }
    end,
    ["batches of the rank's own in between"] = function()
      for _ = 0, dist.rank() do
        F.dropout(batch({ batch_size = 2 }), 0.5)
      end
      return { F.dropout(batch(), 0.5), draws() }
    end,
    ["a split tensor after data.share"] = function()
      local x = batch()
      data.share(x)
      return { F.dropout(x, 0.5) }
    end,
    ["draws on rank 0 alone"] = function()
      draws()
      batch()
      if dist.rank() == 0 then
        draws()
      end
      return { F.dropout(batch(), 0.5), draws() }
    end,
    ["seeds by rank that nothing has used"] = function()
      ddp.manual_seed(5 + dist.rank())
      dist.split(ddp.ones(4)):sum()
      return draws()
    end,
    ["noise on a gradient after backward"] = function()
      local model = ddp.nn.DDP(ddp.nn.Linear(40, 1):double())
      local optimizer = ddp.optim.SGD(model:parameters(), { lr = 0.01 })
      for _ = 1, 3 do
        optimizer:zero_grad()
        model(batch():double()):mean():backward()
        model.weight.grad:add_(ddp.randn_like(model.weight.grad))
        optimizer:step()
      end
      return { model.weight }
    end,
    recompute = function()
      local x = batch():requires_grad_()
      local y = ddp.autograd.recompute(function()
        return (F.dropout(x, 0.5) * math.random() - x:mean()):pow(2)
      end)
      local between = draws()
      return { between, ddp.autograd.grad(y:sum(), x), draws() }
    end,
  }
  for name, script in pairs(scripts) do
    local function run()
      ddp.manual_seed(42)
      return script()
    end
    support.assert_close({ [name] = run() }, { [name] = dist.solo(run) }, 1e-6)
  end

  -- After a batch of its own a rank draws tensors from its own stream, until a global batch or a seed.
  for _, finish in ipairs({
    batch,
    function()
      ddp.manual_seed(1)
    end,
  }) do
    batch({ batch_size = 2 })
    assert(distinct(ddp.rand(1):item()) == 3 and distinct(math.random()) == 1)
    assert(distinct(data.random_split(data.TensorDataset(ddp.ones(999)), { 0.5, 0.5 }).indices[1]) == 1)
    finish()
    assert(distinct(ddp.rand(1):item()) == 1)
  end

  -- Solo work goes on from one time to the next, and leaves the script's streams alone.
  ddp.manual_seed(1)
  local expected = draws()
  ddp.manual_seed(1)
  for _ = 0, rank do
    local first, second = dist.solo(draws), dist.solo(draws)
    assert(not first[1]:equal(second[1]) and first[2] ~= second[2] and not first[1]:equal(expected[1]))
    dist.solo(ddp.manual_seed, 9)
  end
  support.assert_close(draws(), expected, 0)

  local function assert_parted(part, ...)
    ddp.manual_seed(1)
    part()
    support.assert_raises(batch, "random_spec.lua:", "dist.solo", "shared = false", ...)
    batch()
  end
  assert_parted(function()
    ddp.manual_seed(rank)
    ddp.rand(1)
  end, "ranks 0 and 1 have different seeds", "ranks 0-2 have drawn")
  assert_parted(function()
    math.randomseed(rank)
    math.random()
  end, "math.random differs")
  assert_parted(function()
    for _ = 0, rank == 2 and 1 or 0 do
      ddp.rand(1)
    end
    dist.barrier()
  end, "rank 0 has made 1 draws of tensors and rank 2 has made 2")
  local x = batch()
  if rank == 0 then
    data.share(x)
  end
  x = x + ddp.randn(7, 40)
  support.assert_raises(function()
    x:sum()
  end, "data.share on one rank alone")

  ddp.manual_seed(1, { shared = false })
  math.randomseed(rank)
  draws()
  batch()
  assert(distinct(ddp.rand(1):item()) == 3 and distinct(math.random()) == 3)
end

--- Saves on two ranks amid batches of their own, or resumes from that, and prints the draws that follow.
local function resume(ddp, _, path)
  local data, dist = ddp.data, ddp.dist
  local function draws()
    return { ddp.rand(1):item(), math.random(), dist.solo(ddp.rand, 1):item(), dist.solo(math.random) }
  end
  if io.open(path) then
    ddp.checkpoint.load(path)
  else
    ddp.manual_seed(8)
    data.share(ddp.ones(2))
    draws()
    ddp.checkpoint.save(path, {})
  end
  local own = dist.world_size() > 1 and dist.all_gather_object(draws()) or { draws() }
  data.Loader(data.TensorDataset(ddp.ones(2)), { global_batch_size = 2 }):batches()()
  dist.print(require("pl.pretty").write({ own = own, shared = dist.all_gather_object(draws()) }))
end

describe("random streams", function()
  local ddp = require("ddp")

  it("repeat for a seed, and differ between seeds and draws", function()
    ddp.manual_seed(5)
    local first, second = ddp.randn(8), ddp.randn(8)
    ddp.manual_seed(5)
    assert.is_true(first:equal(ddp.randn(8)))
    assert.is_false(first:equal(second))
    ddp.manual_seed(6)
    assert.is_false(first:equal(ddp.randn(8)))
  end)

  it("differ between ranks unless shared, and rank 0's is a single process's", function()
    local code = [[
      local ddp = require("ddp")
      ddp.manual_seed(1, { shared = %s })
      print(ddp.dist.rank(), table.concat(ddp.nn.functional.dropout(ddp.ones(256)):tolist()))
    ]]
    local alone, own, shared =
      lines_of(code:format(false)), lines_of(code:format(false), 2), lines_of(code:format(true), 2)
    assert.equal(256, #alone[0])
    assert.equal(alone[0], own[0])
    assert.not_equal(own[0], own[1])
    assert.same({ [0] = alone[0], alone[0] }, shared)
  end)

  it("are one process's with global batches, and stop ranks whose streams have parted", function()
    ranks.run(3, draw_as_one_process)
  end)

  it("resume exactly on any number of ranks", function()
    process.with_folder({}, function(folder)
      local function run(count)
        return require("pl.pretty").read(ranks.run(count, resume, { values = { folder .. "/saved" } }))
      end
      local unbroken, more, alone = run(2), run(3), run(nil)
      assert.same(unbroken.own, { more.own[1], more.own[2] })
      assert.is_true(more.own[3][1] ~= more.own[1][1] and more.own[3][2] == more.own[1][2])
      assert.same({ unbroken.shared[1], unbroken.shared[1] }, { more.shared[3], alone.shared[1] })
    end)
  end)

  it("reach both ends in randint, and permute in randperm", function()
    ddp.manual_seed(1)
    local draws = ddp.randint(2, 5, { 200 })
    assert.same({ 2, 5 }, { draws:min():item(), draws:max():item() })
    local order = ddp.randperm(50):tolist()
    assert.not_same(ddp.arange(50):tolist(), order)
    table.sort(order)
    assert.same(ddp.arange(50):tolist(), order)
  end)
end)
