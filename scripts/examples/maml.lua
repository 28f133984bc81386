-- Model-agnostic meta-learning. Each task is a sine wave. The model learns weights from which a few gradient steps on a
-- few points of a new wave fit all of it, so its gradient passes through those steps.
local ddp = require("ddp")
local nn, optim, dist = ddp.nn, ddp.optim, ddp.dist
local F, functional_call = nn.functional, ddp.func.functional_call

local options = ddp.options("Learns weights that adapt quickly to a new sine wave.", {
  { "--steps", "count", default = 1000, help = "steps of the optimiser" },
  { "--tasks", "count", default = 4, help = "waves in each step" },
  { "--shots", "count", default = 10, help = "points to adapt on, and to test on, over all ranks" },
  { "--inner-steps", "count", default = 2, help = "gradient steps on each wave" },
  { "--width", "count", default = 40, help = "of the hidden layers" },
  { "--dtype", { "float32", "float64" }, default = "float32", help = "of the weights" },
})
local INNER_RATE = 0.01
local like = { dtype = options.dtype, device = dist.device() }

ddp.manual_seed(1)
local width = options.width
local network = nn.Sequential(nn.Linear(1, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
local model = nn.DDP(network:to(like))
local optimizer = optim.Adam(model:parameters(), { lr = 1e-3 })

--- The error on new points of a random wave, after adapting to some others.
---@return ddp.Tensor
local function task_loss()
  local amplitude, phase = ddp.rand(1, like) * 4.9 + 0.1, ddp.rand(1, like) * math.pi
  local function error_of(weights)
    local x = dist.split(ddp.rand(options.shots, 1, like) * 10 - 5)
    return F.mse_loss(functional_call(model, weights, x), amplitude * (x + phase):sin())
  end
  local weights = {}
  for name, parameter in model:named_parameters() do
    weights[name] = parameter
  end
  for _ = 1, options.inner_steps do
    local names, values = {}, {}
    for name in model:named_parameters() do
      names[#names + 1], values[#values + 1] = name, weights[name]
    end
    for position, gradient in ipairs({ ddp.autograd.grad(error_of(weights), values, { create_graph = true }) }) do
      weights[names[position]] = values[position] - INNER_RATE * gradient
    end
  end
  return error_of(weights)
end

local recent = {}
for step = 1, options.steps do
  optimizer:zero_grad()
  local loss = 0
  for _ = 1, options.tasks do
    loss = loss + task_loss() / options.tasks
  end
  loss:backward()
  nn.utils.clip_grad_norm_(model:parameters(), 10)
  optimizer:step()
  recent[#recent + 1] = loss:detach()
  if step % 100 == 0 or step == options.steps then
    dist.print(("step %d: loss %.4f after adapting"):format(step, ddp.stack(recent):mean():item()))
    recent = {}
  end
end

return { model = model }
