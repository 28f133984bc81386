local hosts = require("spec.support.hosts")
local ranks = require("spec.support.ranks")

-- Prints a digest of the trained parameters. `layout` is given where the ranks are on several hosts.
local function work(ddp, on, layout)
  local on_hosts = require("spec.support.hosts")
  local dist, nn = ddp.dist, ddp.nn
  local rank, size = dist.rank(), dist.world_size()

  ddp.manual_seed(3)
  local layers = { nn.Linear(300, 601), nn.SyncBatchNorm(601), nn.ReLU(), nn.Dropout(0.1), nn.Linear(601, 5) }
  local model = nn.DDP(nn.Sequential(unpack(layers)):to("float64"))
  local optimizer = ddp.optim.SGD(model:parameters(), { lr = 0.05, momentum = 0.9 })
  local function train(steps)
    for _ = 1, steps do
      optimizer:zero_grad()
      nn.functional.cross_entropy(model(ddp.randn(4, 300):double()), ddp.randint(1, 5, { 4 })):backward()
      optimizer:step()
    end
  end
  train(2)
  model:join(function()
    train(rank % 2)
  end)
  for _, parameter in ipairs(model:parameters()) do
    on.assert_replicated(parameter)
    dist.print(("%.17g"):format(parameter:detach():add(1):square():sum():item()))
  end
  -- On global batches, with sizes that the ranks do not divide.
  for _, shard in ipairs({ "optimizer", "gradients", "parameters" }) do
    ddp.manual_seed(4, { shared = true })
    local perceptron = nn.Sequential(nn.Linear(67, 131), nn.LayerNorm(131), nn.Tanh(), nn.Linear(131, 3)):to("float64")
    local sharded = nn.DDP(perceptron, { shard = shard })
    local adam = ddp.optim.AdamW(sharded:parameters(), { lr = 0.01 })
    for _ = 1, 2 do
      adam:zero_grad()
      sharded(dist.split(ddp.randn(9, 67):double())):square():mean():backward()
      nn.utils.clip_grad_norm_(sharded:parameters(), 0.1)
      adam:step()
    end
    local weight = perceptron[1].weight:detach()
    weight = weight.split_dim and dist.cat(weight) or weight
    on.assert_replicated(weight)
    dist.print(("%.17g"):format(weight:mul(ddp.randn(weight.shape):double()):sum():item()))
  end
  if not layout then
    return
  end

  local moves_data = require("spec.dist.moves_data")
  if layout.rows then
    moves_data(ddp, on, layout.rows)
  elseif layout.launch then
    local but_first = dist.new_group({ 1, 2, 3 })
    if rank > 0 then
      moves_data(ddp, on, 2001, but_first)
    end
  end
  on.assert_raises(function()
    dist.all_reduce(ddp.ones({ rank == size - 1 and 2 or 3 }))
  end, "ranks disagree", ("rank %d  "):format(size - 1), "float32 {2}")

  local places = {}
  for host, count in ipairs(require("pl.utils").split(layout.text, ",")) do
    for local_rank = 0, count - 1 do
      table.insert(places, ("host%d %d"):format(host, local_rank))
    end
  end
  local found = dist.all_gather_object(on_hosts.name() .. " " .. dist.local_rank())
  if layout.launch then
    table.sort(found)
  end
  assert(table.concat(found, ", ") == table.concat(places, ", "), table.concat(found, ", "))

  local large = ddp.rand(1200003)
  local load = on_hosts.bytes_sent_by(function()
    dist.all_reduce(large)
  end) / (large:numel() * 4)
  on.assert_replicated(large)
  assert(load >= layout.load and load < layout.load * 1.2, ("the link carried the data %g times"):format(load))
end

local function numbers_in(output)
  return require("pl.tablex").imap(tonumber, require("pl.utils").split(output))
end

describe("a job on several hosts", function()
  local obstacle = hosts.obstacle()
  local on_one_host = require("pl.utils").memoize(function(count)
    return ranks.run(count, work, { device = "cpu", flags = { "--threads", 1 } })
  end)

  -- `load` is how often each host's link must send the data of an all-reduce: 2 (H - 1) / H on H hosts.
  for _, layout in ipairs({
    { text = "1,1", ranks = 2, load = 1 },
    { text = "2,2", ranks = 4, load = 1, launch = { "--map-by", "node" } },
    { text = "1,3", ranks = 4, load = 1, rows = 400001 },
    { text = "2,1,3,1", ranks = 7, load = 1.5, rows = 9001 },
  }) do
    local name = layout.text:gsub(",", " + ") .. (layout.launch and " ranks dealt out in turns" or " ranks")
    it("gets the results of one host over TCP, sharded too, with " .. name, function()
      if obstacle then
        return pending(obstacle)
      end
      local expected = numbers_in(on_one_host(layout.ranks))
      assert.equal(9, #expected)
      local output = hosts.run(layout.text, work, { values = { layout }, launch = layout.launch })
      ranks.assert_close(numbers_in(output), expected, 1e-10)
    end)
  end
end)
