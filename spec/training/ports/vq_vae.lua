-- A VQ-VAE whose codebook is a moving average of the vectors that choose each code. Unused codes start afresh.
local ddp = require("ddp")
local nn, optim, data = ddp.nn, ddp.optim, ddp.data
local F = nn.functional

local CODES, WIDTH, DECAY = 6, 3, 0.8

local Quantizer = nn.Module:extend("Quantizer")

function Quantizer:init()
  self.codebook = nn.Buffer(ddp.randn(CODES, WIDTH) * 0.3)
  self.sums, self.counts = nn.Buffer(self.codebook:clone()), nn.Buffer(ddp.ones(CODES))
end

function Quantizer:update(flat, choices)
  self.counts:mul_(DECAY):add_(choices:sum(1), 1 - DECAY)
  self.sums:mul_(DECAY):add_(choices:t():matmul(flat), 1 - DECAY)
  local is_unused = self.counts:lt(0.6)
  self.sums[is_unused] = flat[ddp.randint(1, #flat, { CODES })][is_unused]
  self.counts:masked_fill_(is_unused, 1)
  self.codebook:copy_(self.sums / self.counts:unsqueeze(2))
end

function Quantizer:forward(z)
  local vectors = z:permute(1, 3, 4, 2):contiguous()
  local flat = vectors:view(-1, WIDTH)
  local distances = flat:pow(2):sum(2, true) - 2 * flat:matmul(self.codebook:t()) + self.codebook:pow(2):sum(2)
  local codes = distances:argmin(2)
  local quantized, choices = F.embedding(codes, self.codebook):view_as(vectors), F.one_hot(codes, CODES):type_as(z)
  if self.training then
    ddp.no_grad(self.update, self, flat, choices)
  end
  local usage = choices:mean(1)
  self.perplexity = (-(usage * (usage + 1e-10):log()):sum()):exp()
  return (vectors + (quantized - vectors):detach()):permute(1, 4, 2, 3), F.mse_loss(vectors, quantized)
end

local Autoencoder = nn.Module:extend("Autoencoder")

function Autoencoder:init()
  self.encoder = nn.Sequential(nn.Conv2d(1, 4, 4, 2, 1), nn.ReLU(), nn.Conv2d(4, WIDTH, 1))
  self.quantizer, self.decoder = Quantizer(), nn.ConvTranspose2d(WIDTH, 1, 4, 2, 1)
end

function Autoencoder:forward(x)
  local quantized, commitment = self.quantizer(self.encoder(x))
  return self.decoder(quantized), commitment
end

ddp.manual_seed(3)
local dataset = data.TensorDataset(ddp.randn(16, 1, 4, 4, { dtype = "float64" }))
local loader = data.Loader(dataset, { global_batch_size = 7, shuffle = true })
local model = nn.DDP(Autoencoder():double())
local optimizer = optim.Adam(model:parameters(), { lr = 0.01, eps = 1e-3 })

local losses = {}
for _ = 1, 2 do
  for x in loader:batches() do
    local reconstruction, commitment = model(x)
    local loss = F.mse_loss(reconstruction, x) / x:var() + 0.25 * commitment
    optimizer:zero_grad()
    loss:backward()
    optimizer:step()
    table.insert(losses, loss:item())
  end
end

return { model = model, losses = losses, perplexity = model.quantizer.perplexity }
