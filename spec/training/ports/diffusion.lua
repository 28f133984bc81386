-- A class-conditional denoising diffusion model, with an average of its weights and a few steps of sampling.
local ddp = require("ddp")
local nn, optim, data = ddp.nn, ddp.optim, ddp.data
local F = nn.functional

local STEPS, CLASSES, WIDTH = 20, 3, 4
local float64 = { dtype = "float64" }

local UNet = nn.Module:extend("UNet")

function UNet:init()
  self.time = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
  self.label = nn.Embedding(CLASSES + 1, WIDTH)
  self.entry, self.norm = nn.Conv2d(1, WIDTH, 3, { padding = 1 }), nn.GroupNorm(2, WIDTH)
  self.down = nn.Conv2d(WIDTH, WIDTH, 3, { stride = 2, padding = 1 })
  self.attention = nn.MultiheadAttention(WIDTH, 2, { batch_first = true })
  self.dropout, self.exit = nn.Dropout(0.1), nn.Conv2d(2 * WIDTH, 1, 3, { padding = 1 })
end

function UNet:forward(x, t, labels)
  local angles = t:unsqueeze(2) * (-ddp.arange(WIDTH / 2, float64)):exp()
  local condition = self.time(ddp.cat({ angles:sin(), angles:cos() }, 2)) + self.label(labels)
  local skip = F.silu(self.norm(self.entry(x)) + condition:view(-1, WIDTH, 1, 1))
  local low = self.down(self.dropout(skip))
  local tokens = low:flatten(3):transpose(2, 3)
  low = low + self.attention(tokens, tokens, tokens):transpose(2, 3):reshape_as(low)
  return self.exit(ddp.cat({ F.interpolate(low, { scale_factor = 2 }), skip }, 2))
end

ddp.manual_seed(1)
local dataset = data.TensorDataset(ddp.rand(16, 1, 4, 4, float64), ddp.randint(1, CLASSES, { 16 }))
local loader = data.Loader(dataset, { global_batch_size = 7, shuffle = true })
local model, average = nn.DDP(UNet():double()), UNet():double():eval()
average:load_state_dict(model:state_dict())
local optimizer = optim.AdamW(model:parameters(), { lr = 0.01, eps = 1e-3 })
local betas = ddp.linspace(0.01, 0.2, STEPS, float64)
local alpha_bars = (1 - betas):log():cumsum(1):exp()

local losses = {}
for _ = 1, 2 do
  for images, labels in loader:batches() do
    local t, noise = ddp.randint(1, STEPS, { #images }), ddp.randn_like(images)
    local alpha_bar = alpha_bars[t]:view(-1, 1, 1, 1)
    labels = labels:masked_fill(ddp.rand(#labels):lt(0.2), CLASSES + 1)
    local errors = (model(alpha_bar:sqrt() * images + (1 - alpha_bar):sqrt() * noise, t, labels) - noise):pow(2)
    local loss = (errors:mean({ 2, 3, 4 }) * (1 - alpha_bars[t])):mean()
    optimizer:zero_grad()
    loss:backward()
    nn.utils.clip_grad_norm_(model:parameters(), 0.5)
    optimizer:step()
    ddp.no_grad(function()
      local current = model:parameters()
      for position, parameter in ipairs(average:parameters()) do
        parameter:lerp_(current[position], 0.1)
      end
    end)
    table.insert(losses, loss:item())
  end
end

local samples = ddp.randn(CLASSES, 1, 4, 4, float64)
for t = 3, 1, -1 do
  local noise = ddp.no_grad(average, samples, ddp.full({ CLASSES }, t, { dtype = "int64" }), ddp.arange(CLASSES))
  samples = (samples - betas[t] / (1 - alpha_bars[t]):sqrt() * noise) / (1 - betas[t]):sqrt()
  samples = samples + betas[t]:sqrt() * ddp.randn_like(samples)
end

return { model = model, average = average, losses = losses, samples = samples }
