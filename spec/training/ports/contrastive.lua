-- SimCLR: two noisy views of each sample, and every other view of the batch as a negative. The temperature is learned.
local ddp = require("ddp")
local nn, optim, data = ddp.nn, ddp.optim, ddp.data
local F = nn.functional

local function augment(x)
  local kept = ddp.rand_like(x):gt(0.2)
  return x * kept * (0.8 + 0.4 * ddp.rand(#x, 1, { dtype = x.dtype })) + 0.1 * ddp.randn_like(x)
end

ddp.manual_seed(2)
local dataset = data.TensorDataset(ddp.randn(16, 6, { dtype = "float64" }))
local loader = data.Loader(dataset, { global_batch_size = 7, shuffle = true })
local encoder = nn.Sequential(nn.Linear(6, 8, { bias = false }), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 4))
local model = nn.DDP(encoder:double())
local log_scale = nn.Parameter(ddp.tensor(1, { dtype = "float64" }))
local optimizer = optim.SGD(
  { { params = model:parameters() }, { params = { log_scale } } },
  { lr = 0.1, momentum = 0.9 }
)

local losses, matches = {}, 0
for _ = 1, 2 do
  for x in loader:batches() do
    local count = #x
    local z = F.normalize(model(ddp.cat({ augment(x), augment(x) })))
    local logits = (z:matmul(z:t()) * log_scale:exp()):masked_fill(ddp.eye(2 * count):bool(), -math.huge)
    local partners = ddp.arange(2 * count):roll(count)
    local loss = F.cross_entropy(logits, partners)
    optimizer:zero_grad()
    loss:backward()
    optimizer:step()
    table.insert(losses, loss:item())
    matches = matches + logits:argmax(2):eq(partners):sum():item()
  end
end

return { model = model, log_scale = log_scale, losses = losses, matches = matches }
