local hosts = require("spec.support.hosts")
local ranks = require("spec.support.ranks")

-- Prints a digest of every result. `layout` is given where the ranks are on several hosts.
local function work(ddp, _, layout)
  local on_hosts = require("spec.support.hosts")
  local dist, nn = ddp.dist, ddp.nn
  local rank, size = dist.rank(), dist.world_size()
  -- No multiple of a piece or a stripe, and more pieces than are on their way at once.
  local LARGE = 1200003

  -- A weighted sum in float64, which a change in the last bit of a narrower element moves.
  local weights = ddp.arange(LARGE):double():add_(LARGE)
  local function show(label, tensor)
    local values = tensor:detach():flatten():double()
    local digest = ("%a"):format(values:mul_(weights:narrow(1, 1, values:numel())):sum():item())
    dist.print(label, table.concat(dist.all_gather_object(digest), " | "))
  end

  ddp.manual_seed(3)
  local model =
    nn.DDP(nn.Sequential(nn.Linear(1024, 600), nn.SyncBatchNorm(600), nn.ReLU(), nn.Dropout(0.1), nn.Linear(600, 5)))
  local optimizer = ddp.optim.SGD(model:parameters(), { lr = 0.05, momentum = 0.9 })
  local function train(steps)
    for _ = 1, steps do
      optimizer:zero_grad()
      nn.functional.cross_entropy(model(ddp.randn(4, 1024)), ddp.randint(1, 5, { 4 })):backward()
      optimizer:step()
    end
  end
  train(2)
  model:join(function()
    train(rank % 2)
  end)
  for name, parameter in model:named_parameters() do
    show(name, parameter)
  end

  local large = ddp.rand(LARGE):sub_(0.5)
  show("mean", dist.all_reduce(large:clone(), { op = "mean", async = true }):wait())
  show("max", dist.all_reduce(large:clone(), { op = "max" }))
  show("bfloat16", dist.all_reduce(large:to("bfloat16")))
  show("int64", dist.all_reduce((large:narrow(1, 1, 600001) * 1000):long()))
  show("a last piece of one element", dist.all_reduce(large:narrow(1, 1, 9 * 2 ^ 17 + 1):clone()))
  show("broadcast", dist.broadcast(large:clone(), size - 1))
  show("gather", dist.cat(large:narrow(1, 1, 1 + rank * 40000)))
  local but_first = dist.new_group(require("pl.tablex").range(size > 2 and 1 or 0, size - 1))
  show("subgroup", (rank > 0 or size == 2) and dist.all_reduce(large:clone(), { group = but_first }) or large)
  if not layout then
    return
  end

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

  local load = on_hosts.bytes_sent_by(function()
    dist.all_reduce(large)
  end) / (large:numel() * 4)
  local expected = layout.loads[tonumber(on_hosts.name():match("%d+"))]
  assert(load >= expected and load < expected * 1.2, ("the link carried the data %g times"):format(load))
end

describe("a job on several hosts", function()
  local obstacle = hosts.obstacle()
  local on_one_host = require("pl.utils").memoize(function(count)
    return ranks.run(count, work, { device = "cpu", flags = { "--threads", 1 } })
  end)

  -- `loads` is how often each host's link must send the data of an all-reduce.
  for _, layout in ipairs({
    { text = "1,1", ranks = 2, loads = { 1, 1 } },
    { text = "2,2", ranks = 4, loads = { 1, 1 } },
    { text = "1,3", ranks = 4, loads = { 1, 1 } },
    { text = "2,2", ranks = 4, loads = { 2, 2 }, launch = { "--map-by", "node" } },
    { text = "2,3,2", ranks = 7, loads = { 1, 2, 1 } },
  }) do
    local name = layout.text:gsub(",", " + ") .. (layout.launch and " ranks dealt out in turns" or " ranks")
    it("gets the bits of one host over TCP, with " .. name, function()
      if obstacle then
        return pending(obstacle)
      end
      local expected = on_one_host(layout.ranks)
      assert.matches("subgroup", expected)
      assert.equal(expected, hosts.run(layout.text, work, { values = { layout }, launch = layout.launch }))
    end)
  end
end)
