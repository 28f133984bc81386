-- A normalising flow in the manner of Glow. It maps points to a standard normal through invertible steps, and each step
-- also gives the logarithm of its Jacobian's determinant, so the likelihood of the data is exact.
local ddp = require("ddp")
local points = require("points")
local nn, optim, data, dist = ddp.nn, ddp.optim, ddp.data, ddp.dist

local options = ddp.options("Learns the density of three clouds of points, and draws new ones.", {
  { "--epochs", "count", default = 20, help = "passes over the data" },
  { "--points", "count", default = 4096, help = "in the data set" },
  { "--batch-size", "count", default = 128, help = "over all ranks" },
  { "--depth", "count", default = 4, help = "steps of the flow" },
  { "--width", "count", default = 32, help = "of the hidden layers" },
  { "--dtype", { "float32", "float64" }, default = "float32", help = "of the weights" },
})
local FEATURES = 8
local like = { dtype = options.dtype, device = dist.device() }

--- Normalises, mixes the features with an invertible matrix, and scales and shifts one half of them by the other.
---@class FlowStep: ddp.nn.Module
local Step = nn.Module:extend("FlowStep")

function Step:init()
  self.norm = nn.ActNorm(FEATURES)
  self.mixing = nn.Parameter((ddp.linalg.qr(ddp.randn(FEATURES, FEATURES))):contiguous())
  self.coupling = nn.Sequential(nn.Linear(FEATURES / 2, options.width), nn.Tanh(), nn.Linear(options.width, FEATURES))
end

function Step:forward(x)
  local kept, changed = unpack(self.norm(x):matmul(self.mixing):chunk(2, 2))
  local shift, log_scale = unpack(self.coupling(kept):chunk(2, 2))
  local _, log_det = ddp.linalg.slogdet(self.mixing)
  log_det = log_det + self.norm.scale:abs():log():sum() + log_scale:tanh():sum(2)
  return ddp.cat({ kept, changed * log_scale:tanh():exp() + shift }, 2), log_det
end

function Step:inverse(z)
  local kept, changed = unpack(z:chunk(2, 2))
  local shift, log_scale = unpack(self.coupling(kept):chunk(2, 2))
  local mixed = ddp.cat({ kept, (changed - shift) / log_scale:tanh():exp() }, 2)
  return mixed:matmul(ddp.linalg.inv(self.mixing)) / self.norm.scale - self.norm.shift
end

---@class Flow: ddp.nn.Module
local Flow = nn.Module:extend("Flow")

function Flow:init()
  self.steps = nn.ModuleList()
  for _ = 1, options.depth do
    self.steps:append(Step())
  end
end

--- The log-likelihood of each point.
function Flow:forward(x)
  local total = -FEATURES / 2 * math.log(2 * math.pi)
  for position = 1, options.depth do
    local log_det
    x, log_det = self.steps[position](x)
    total = total + log_det
  end
  return total - x:square():sum(2) / 2
end

function Flow:sample(count)
  local z = ddp.randn(count, FEATURES, like)
  for position = options.depth, 1, -1 do
    z = self.steps[position]:inverse(z)
  end
  return z
end

ddp.manual_seed(1)
local train = (points(options.points, options.dtype))
local loader = data.Loader(data.TensorDataset(train), { global_batch_size = options.batch_size, shuffle = true })
local model = nn.DDP(Flow():to(like))
local optimizer = optim.Adam(model:parameters(), { lr = 3e-3 })

for epoch = 1, options.epochs do
  local total = 0
  for x in loader:batches() do
    optimizer:zero_grad()
    local loss = model(x):mean():neg()
    loss:backward()
    optimizer:step()
    total = total + loss:detach() * #x
  end
  dist.print(("epoch %d: %.4f nats a point"):format(epoch, total:item() / options.points))
end

local drawn = ddp.no_grad(model.sample, model, options.points):cpu()
local function largest_gap(statistic)
  return (statistic(drawn, 1) - statistic(train, 1)):abs():max():item()
end
dist.print(
  ("drawn points: means within %.3f of the data's, deviations %.3f"):format(largest_gap(ddp.mean), largest_gap(ddp.std))
)

return { model = model }
