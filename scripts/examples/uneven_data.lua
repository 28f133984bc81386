-- Batches of the rank's own, as in PyTorch's DDP, from data that runs out at different times on different ranks.
--
-- Each rank reads its own files, and their lengths differ. Its tensors hold only its own rows, so statistics of all
-- ranks' samples take SyncBatchNorm. Under join, a rank that is done keeps answering the others. At the end all ranks
-- have the same weights, optimiser state and schedule.
local ddp = require("ddp")
local points = require("points")
local nn, optim, dist = ddp.nn, ddp.optim, ddp.dist
local F = nn.functional

local options = ddp.options("Trains on files of different lengths.", {
  { "--epochs", "count", default = 3, help = "passes over the files" },
  { "--files", "count", default = 5, help = "how many files there are; file k has 2k + 1 batches" },
  { "--batch-size", "count", default = 10, help = "points from each file in each step" },
  { "--dtype", { "float32", "float64" }, default = "float32", help = "of the weights" },
})

ddp.manual_seed(1)
local own_files = {}
for number = 1, options.files do
  local x, labels = points((2 * number + 1) * options.batch_size, options.dtype)
  if (number - 1) % dist.world_size() == dist.rank() then
    table.insert(own_files, { x = x:split(options.batch_size), labels = labels:split(options.batch_size) })
  end
end

--- One batch from each of this rank's files that still has one; nil when none has.
---@param step integer
---@return ddp.Tensor? x
---@return ddp.Tensor? labels
local function read_batch(step)
  local x, labels = {}, {}
  for _, file in ipairs(own_files) do
    x[#x + 1], labels[#labels + 1] = file.x[step], file.labels[step]
  end
  if #x == 0 then
    return nil
  end
  return ddp.cat(x):to(dist.device()), ddp.cat(labels):to(dist.device())
end

local network = nn.Sequential(nn.Linear(8, 16, { bias = false }), nn.SyncBatchNorm(16), nn.ReLU(), nn.Linear(16, 3))
local model = nn.DDP(network:to(dist.device(), options.dtype))
local optimizer = optim.Adam(model:parameters(), { lr = 2e-2 })
local schedule = optim.lr_scheduler.StepLR(optimizer, 5, 0.8)

--- Returns how many steps this rank took.
---@return integer
local function train_until_out_of_data()
  local steps = 0
  local x, labels = read_batch(1)
  while x do
    optimizer:zero_grad()
    F.cross_entropy(model(x), labels):backward()
    optimizer:step()
    schedule:step()
    steps = steps + 1
    x, labels = read_batch(steps + 1)
  end
  return steps
end

for epoch = 1, options.epochs do
  local steps = dist.all_gather_object(model:join(train_until_out_of_data))
  local report = "epoch %d: the ranks took %s steps; the learning rate is now %.5f"
  dist.print(report:format(epoch, table.concat(steps, ", "), schedule:get_last_lr()[1]))
end

return { model = model }
