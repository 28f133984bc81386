-- A graph network that learns the highest value within two steps of each node, by passing messages along the edges.
--
-- The edges are split over the ranks. Each rank makes the messages of its own, and only the nodes' maxima travel.
local ddp = require("ddp")
local nn, optim, dist = ddp.nn, ddp.optim, ddp.dist
local F = nn.functional

local options = ddp.options("Trains a message-passing network on random graphs.", {
  { "--steps", "count", default = 300, help = "each has a new graph" },
  { "--nodes", "count", default = 500, help = "in a graph" },
  { "--edges", "count", default = 1000, help = "in a graph, over all ranks" },
  { "--width", "count", default = 32, help = "features of a node" },
  { "--dtype", { "float32", "float64" }, default = "float32", help = "of the weights" },
})

--- Each node takes the maximum of the messages that reach it, or zeros if none does.
local MaxConv = nn.Module:extend("MaxConv")

---@param inputs integer
---@param outputs integer
function MaxConv:init(inputs, outputs)
  self.message = nn.Linear(2 * inputs, outputs)
  self.update = nn.Linear(inputs + outputs, outputs)
end

---@param x ddp.Tensor shape (nodes, inputs)
---@param from ddp.Tensor the node at which each edge starts
---@param to ddp.Tensor the node at which it ends
---@return ddp.Tensor # shape (nodes, outputs)
function MaxConv:forward(x, from, to)
  local messages = self.message(ddp.cat({ x[to], x[from] - x[to] }, 2))
  local index = to:unsqueeze(2):expand_as(messages)
  local received = x:new_zeros(x:size(1), messages:size(2))
  received = received:scatter_reduce(1, index, messages, "amax", { include_self = false })
  return self.update(ddp.cat({ x, received }, 2)):relu()
end

local Network = nn.Module:extend("Network")

---@param width integer
function Network:init(width)
  self.first = MaxConv(1, width)
  self.second = MaxConv(width, width)
  self.head = nn.Linear(width, 1)
end

---@param x ddp.Tensor shape (nodes, 1)
---@param from ddp.Tensor
---@param to ddp.Tensor
---@return ddp.Tensor # shape (nodes, 1)
function Network:forward(x, from, to)
  return self.head(self.second(self.first(x, from, to), from, to))
end

ddp.manual_seed(1)
local device = dist.device()
local model = nn.DDP(Network(options.width):to(device, options.dtype))
local optimizer = optim.AdamW(model:parameters(), { lr = 1e-2 })

for step = 1, options.steps do
  local values = ddp.randn(options.nodes, 1, { dtype = options.dtype, device = device })
  local edges = dist.split(ddp.randint(1, options.nodes, { options.edges, 2 }, { device = device }))
  local from, to = edges:select(2, 1), edges:select(2, 2)
  local highest = values
  for _ = 1, 2 do
    highest = highest:index_reduce(1, to, highest[from], "amax")
  end

  optimizer:zero_grad()
  local loss = F.mse_loss(model(values, from, to), highest)
  loss:backward()
  optimizer:step()
  if step % 50 == 0 or step == options.steps then
    dist.print(("step %d: error %.4f"):format(step, loss:item()))
  end
end

return { model = model }
