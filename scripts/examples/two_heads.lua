-- A model with two ways in and no forward: pretraining, then fine-tuning with another head.
--
-- Any method may be called, on the wrapper or on the module inside it. Hooks run for both.
local ddp = require("ddp")
local points = require("points")
local nn, optim, dist, data = ddp.nn, ddp.optim, ddp.dist, ddp.data
local F = nn.functional

local options = ddp.options("Pretrains an encoder, and fine-tunes it as a classifier.", {
  { "--epochs", "count", default = 3, help = "passes over the points in each phase" },
  { "--points", "count", default = 1000, help = "how many points there are" },
  { "--batch-size", "count", default = 50, help = "points in each step, over all ranks" },
  { "--dtype", { "float32", "float64" }, default = "float32", help = "of the weights" },
})

local Net = nn.Module:extend("Net")

function Net:init()
  self.encoder = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU())
  self.decoder = nn.Linear(16, 8)
  self.classifier = nn.Linear(16, 3)
end

---@param x ddp.Tensor
---@return ddp.Tensor reconstruction
function Net:forward_pretrain(x)
  return self.decoder(self.encoder(x))
end

---@param x ddp.Tensor
---@return ddp.Tensor logits
function Net:forward_finetune(x)
  return self.classifier(self.encoder(x))
end

ddp.manual_seed(1)
local loader = data.Loader(data.TensorDataset(points(options.points, options.dtype)), {
  global_batch_size = options.batch_size,
  device = dist.device(),
})
local network = Net():to(dist.device(), options.dtype)
network.decoder:load_state_dict({ weight = ddp.eye(8, 16), bias = ddp.full({ 8 }, 5) })
local model = nn.DDP(network)
local optimizer = optim.AdamW(model:parameters(), { lr = 1e-2 })

local calls = { forward_pretrain = 0, forward_finetune = 0 }
model:register_forward_pre_hook(function(_, _, method)
  calls[method] = calls[method] + 1
end)

---@param phase string
---@param loss_of fun(x: ddp.Tensor, labels: ddp.Tensor): ddp.Tensor
local function train(phase, loss_of)
  local loss
  for _ = 1, options.epochs do
    for x, labels in loader:batches() do
      optimizer:zero_grad()
      loss = loss_of(x, labels)
      loss:backward()
      optimizer:step()
    end
  end
  dist.print(("%s: loss %.4f"):format(phase, loss:item()))
end

train("pretraining", function(x)
  return F.mse_loss(model:forward_pretrain(x), x)
end)

model.encoder:requires_grad_(false)
train("the new head alone", function(x, labels)
  return F.cross_entropy(model:forward_finetune(x), labels)
end)

model.encoder:requires_grad_(true)
train("everything", function(x, labels)
  return F.cross_entropy(model.module:forward_finetune(x), labels)
end)

dist.print(("hooks saw %d and %d calls"):format(calls.forward_pretrain, calls.forward_finetune))

return { model = model }
