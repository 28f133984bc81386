-- A small Wasserstein GAN with a gradient penalty, on Fashion-MNIST.
--
-- The critic has a layer, written here in plain Lua, that looks at the whole batch. The penalty differentiates
-- through it twice.
local ddp = require("ddp")
local nn, optim, dist, data = ddp.nn, ddp.optim, ddp.dist, ddp.data

local options = ddp.options("Trains a small GAN on Fashion-MNIST.", {
  { "--steps", "count", default = 2000, help = "updates of each network" },
  { "--batch-size", "count", default = 64, help = "images in each step, over all ranks" },
  { "--width", "count", default = 16, help = "channels of the narrowest layers" },
  { "--dtype", { "float32", "float64" }, default = "float32", help = "of the weights" },
  { "--picture", "path", default = "gan.png", help = "shows 64 generated images, and is renewed as training goes on" },
  { "--data", "path", help = "the folder of IDX files (default: that of Debian's dataset-fashion-mnist)" },
})
local NOISE, PICTURE_STEPS, width = 32, 250, options.width
local placement = { device = dist.device(), dtype = options.dtype }

--- Appends a channel that tells how much the samples of the whole batch differ, so that the critic can spot a
--- generator that makes only one image.
local BatchSpread = nn.Module:extend("BatchSpread")

---@param x ddp.Tensor shape (N, C, H, W)
---@return ddp.Tensor
function BatchSpread.forward(_, x)
  local variance = ((x - x:mean(1)) ^ 2):mean(1)
  local spread = (variance + 1e-8):sqrt():mean()
  return ddp.cat({ x, spread:expand(x:size(1), 1, x:size(3), x:size(4)) }, 2)
end

ddp.manual_seed(1)
local generator = nn.DDP(nn.Sequential(
  nn.ConvTranspose2d(NOISE, 2 * width, 7, { bias = false }), -- 7 x 7
  nn.BatchNorm2d(2 * width),
  nn.ReLU(),
  nn.ConvTranspose2d(2 * width, width, 4, 2, 1, { bias = false }), -- 14 x 14
  nn.BatchNorm2d(width),
  nn.ReLU(),
  nn.ConvTranspose2d(width, 1, 4, 2, 1), -- 28 x 28
  nn.Sigmoid()
):to(placement))
local critic = nn.DDP(nn.Sequential(
  nn.Conv2d(1, width, 4, 2, 1), -- 14 x 14
  nn.LeakyReLU(0.2),
  BatchSpread(),
  nn.Conv2d(width + 1, 2 * width, 4, 2, 1), -- 7 x 7
  nn.SiLU(),
  nn.Flatten(),
  nn.Linear(2 * width * 7 * 7, 1, { bias = false })
):to(placement))
local generator_optimizer = optim.Adam(generator:parameters(), { lr = 3e-3, betas = { 0.5, 0.9 } })
local critic_optimizer = optim.Adam(critic:parameters(), { lr = 3e-3, betas = { 0.5, 0.9 } })
-- At a fixed rate the generator would keep circling around the critic.
local schedule = optim.lr_scheduler.CosineAnnealingLR(generator_optimizer, options.steps)

--- The wrapper shares out noise that is as long as the batch.
---@return ddp.Tensor
local function generate()
  return generator(ddp.randn(options.batch_size, NOISE, 1, 1, placement))
end

---@param real ddp.Tensor
---@param fake ddp.Tensor
---@return ddp.Tensor
local function gradient_penalty(real, fake)
  local mixed = real:lerp(fake, ddp.rand(#real, 1, 1, 1, placement)):requires_grad_()
  local gradient = ddp.autograd.grad(critic(mixed):sum(), mixed, { create_graph = true })
  return ((gradient:flatten(2):norm(2, 2) - 1) ^ 2):mean()
end

---@param real ddp.Tensor
---@return ddp.Tensor distance
local function train_critic(real)
  local fake = ddp.no_grad(generate)
  local distance = critic(real):mean() - critic(fake):mean()
  local loss = 10 * gradient_penalty(real, fake) - distance
  critic_optimizer:zero_grad()
  loss:backward()
  critic_optimizer:step()
  return distance
end

local function train_generator()
  critic:requires_grad_(false)
  local loss = critic(generate()):mean():neg()
  generator_optimizer:zero_grad()
  loss:backward()
  generator_optimizer:step()
  schedule:step()
  critic:requires_grad_(true)
end

local picture_noise = ddp.randn(64, NOISE, 1, 1, placement)

local function save_picture()
  generator:eval()
  ddp.save_image(generator(picture_noise), options.picture)
  generator:train()
end

local loader = data.Loader(data.FashionMNIST("train", { root = options.data }), {
  global_batch_size = options.batch_size,
  shuffle = true,
  drop_last = true,
  device = dist.device(),
})
assert(loader:size() > 0, "the batch is larger than the data set")
local progress, step = ddp.progress(options.steps, "gan"), 0
while step < options.steps do
  for images in loader:batches() do
    local distance = train_critic(images:to(options.dtype))
    train_generator()
    progress:step({ distance = distance })
    step = step + 1
    if step % PICTURE_STEPS == 1 or step == options.steps then
      ddp.no_grad(save_picture)
    end
    if step == options.steps then
      break
    end
  end
end
dist.print("saved " .. options.picture)

return { generator = generator, critic = critic }
