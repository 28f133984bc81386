-- A Wasserstein GAN with a gradient penalty, through a critic that looks at the whole batch.
local ddp = require("ddp")
local nn, optim, data = ddp.nn, ddp.optim, ddp.data

local NOISE = 3
local float64 = { dtype = "float64" }

ddp.manual_seed(4)
local loader =
  data.Loader(data.TensorDataset(ddp.rand(16, 1, 4, 4, float64)), { global_batch_size = 7, shuffle = true })
local generator = nn.DDP(
  nn.Sequential(
    nn.ConvTranspose2d(NOISE, 4, 2, { bias = false }),
    nn.BatchNorm2d(4),
    nn.ReLU(),
    nn.ConvTranspose2d(4, 1, 4, 2, 1),
    nn.Sigmoid()
  ):double()
)
local critic = nn.DDP(
  nn.Sequential(
    nn.Conv2d(1, 4, 4, 2, 1),
    nn.LeakyReLU(0.2),
    nn.Dropout(0.1),
    nn.MinibatchStdDev(),
    nn.Flatten(),
    nn.Linear(20, 4),
    nn.Tanh(),
    nn.Linear(4, 1, { bias = false })
  ):double()
)
local settings = { lr = 0.01, betas = { 0.5, 0.9 }, eps = 1e-3 }
local generator_optimizer = optim.Adam(generator:parameters(), settings)
local critic_optimizer = optim.Adam(critic:parameters(), settings)

local function gradient_penalty(real, fake)
  local alpha = ddp.rand(#real, 1, 1, 1, float64)
  local mixed = (alpha * real + (1 - alpha) * fake):requires_grad_()
  local scores = critic(mixed)
  local slopes = ddp.autograd.grad(scores, mixed, ddp.ones(#real, 1, float64), { create_graph = true })
  return (slopes:view(#real, -1):norm(2, 2) - 1):pow(2):mean()
end

local losses = {}
for _ = 1, 2 do
  for real in loader:batches() do
    local fake = generator(ddp.randn(#real, NOISE, 1, 1, float64))
    local critic_loss = critic(fake:detach()):mean() - critic(real):mean() + 10 * gradient_penalty(real, fake:detach())
    critic_optimizer:zero_grad()
    critic_loss:backward()
    critic_optimizer:step()

    local generator_loss = -critic(fake):mean()
    generator_optimizer:zero_grad()
    generator_loss:backward()
    generator_optimizer:step()
    table.insert(losses, { critic_loss:item(), generator_loss:item() })
  end
end

local samples = generator:eval()(ddp.randn(2, NOISE, 1, 1, float64))
return { generator = generator, critic = critic, losses = losses, samples = samples }
