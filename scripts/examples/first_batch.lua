-- Parameters that are made from the first batch, inside forward, after the model was wrapped and the optimiser made.
-- Each is equal on all ranks, and trains.
local ddp = require("ddp")
local points = require("points")
local nn, optim, dist, data = ddp.nn, ddp.optim, ddp.dist, ddp.data
local F = nn.functional

local options = ddp.options("Trains a model that takes its shapes and first values from the data.", {
  { "--epochs", "count", default = 5, help = "passes over the points" },
  { "--points", "count", default = 1000, help = "how many points there are" },
  { "--batch-size", "count", default = 50, help = "points in each step, over all ranks" },
  { "--dtype", { "float32", "float64" }, default = "float32", help = "of the weights" },
  { "--checkpoint", "path", help = "resumes from this file; on SIGTERM or SIGUSR1, saves and stops" },
})

--- Subtracts a learned centre, which starts as the mean of the first batch.
local Centre = nn.Module:extend("Centre")

---@param x ddp.Tensor
---@return ddp.Tensor
function Centre:forward(x)
  if not self.centre then
    self.centre = nn.Parameter(x:detach():mean(1))
  end
  return x - self.centre
end

ddp.manual_seed(1)
local loader = data.Loader(data.TensorDataset(points(options.points, options.dtype)), {
  global_batch_size = options.batch_size,
  device = dist.device(),
})
local network = nn.Sequential(Centre(), nn.LazyLinear(16), nn.ActNorm(16), nn.Tanh(), nn.LazyLinear(3))
local model = nn.DDP(network:to(dist.device(), options.dtype))
local optimizer = optim.AdamW(model:parameters(), { lr = 1e-2 })

-- Loading makes those parameters again, with their optimiser state.
local state = { model = model, optimizer = optimizer, loader = loader }
if options.checkpoint and ddp.checkpoint.exists(options.checkpoint) then
  state.loss = ddp.checkpoint.load(options.checkpoint, state).loss
end

for epoch = loader.epochs_done + 1, options.epochs do
  for x, labels in loader:batches() do
    optimizer:zero_grad()
    state.loss = F.cross_entropy(model(x), labels)
    state.loss:backward()
    optimizer:step()
    if options.checkpoint and ddp.checkpoint.requested() then
      ddp.checkpoint.save(options.checkpoint, state)
      return { model = model }
    end
  end
  dist.print(("epoch %d: loss %.4f"):format(epoch, state.loss:item()))
end

return { model = model }
