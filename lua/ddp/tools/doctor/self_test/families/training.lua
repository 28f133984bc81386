--- A few steps of a wrapped model on global batches, at each level of sharding. One process does this too.
local ddp = require("ddp")
local dist = require("ddp.dist")
local functional = require("ddp.nn").functional
local inputs = require("ddp.tools.doctor.self_test.inputs")
local nn = require("ddp.nn")
local optim = require("ddp.optim")

local STEPS, CLASSES = 3, 5

--- It has no kink, at which rounding could switch a gradient on or off.
---@return ddp.nn.Module
local function network()
  return nn.Sequential(
    nn.Conv2d(3, 8, 3, { bias = false }),
    nn.BatchNorm2d(8),
    nn.GELU(),
    nn.Flatten(),
    nn.Linear(32, 9),
    nn.LayerNorm(9),
    nn.Linear(9, CLASSES)
  )
end

--- Returns the losses, and how far the parameters have moved.
---@param settings table for nn.DDP
---@return fun(module: ddp.nn.Module, images: ddp.Tensor, labels: ddp.Tensor): ddp.Tensor, ddp.Tensor
local function train(settings)
  return function(module, images, labels)
    local model = nn.DDP(module, settings)
    local function values()
      local parts = {}
      for position, parameter in ipairs(model:parameters()) do
        parts[position] = (parameter.split_dim and dist.cat(parameter:detach()) or parameter:detach()):flatten()
      end
      return ddp.cat(parts)
    end
    local first, losses = values(), {}
    local optimizer = optim.AdamW(model:parameters(), { lr = 0.05, eps = 0.1 })
    for step = 1, STEPS do
      local loss = functional.cross_entropy(model(dist.from_share(images[step])), dist.from_share(labels[step]))
      optimizer:zero_grad()
      loss:backward()
      nn.utils.clip_grad_norm_(model:parameters(), 1)
      optimizer:step()
      losses[step] = loss:detach()
    end
    return ddp.stack(losses), values() - first
  end
end

---@param add ddp.doctor.Add
return function(add)
  local rows = 6 + dist.rank() % 2
  local arguments = { network, inputs.normal({ STEPS, rows, 3, 4, 4 }), inputs.indices({ STEPS, rows }, CLASSES) }
  for _, level in ipairs(dist.world_size() > 1 and { false, "optimizer", "gradients", "parameters" } or { false }) do
    add(
      "shard = " .. tostring(level),
      arguments,
      train({ shard = level }),
      { precisions = "float32 autocast", gradients = false, slack = 4 }
    )
  end
  -- Both devices round the gradients, but not always to the same side.
  add(
    "gradients sent in bfloat16",
    arguments,
    train({ gradient_dtype = "bfloat16" }),
    { precisions = "autocast", gradients = false, slack = 4 }
  )
end
