--- A frozen base with a trained adapter and a frozen moving average of that, for frozen_spec.lua and its fixture.
local ddp = require("ddp")

local nn = ddp.nn

local adapted = {}

local function values(seed, rows, columns)
  return ddp.arange(rows * columns, { dtype = "float64" }):mul(seed):mul(0.125):remainder(1):view(rows, columns)
end

local Net = nn.Module:extend("Adapted")

function Net:init(seed)
  self.base = nn.Parameter(values(seed, 40, 30):to("bfloat16"), false)
  self.head = nn.Identity()
  self.head.tied = self.base
  self.adapter, self.average = nn.Parameter(values(3, 1, 30)), nn.Parameter(values(3, 1, 30), false)
end

function Net:forward()
  self.used = { self.base }
  return ((self.head.tied:to("float64") + self.adapter) * self.average):tanh():mean()
end

--- The base's values depend on `seed`, and are exact on any device.
function adapted.build(seed)
  local model = Net(seed)
  return { model = model, optimizer = ddp.optim.Adam(model:parameters(), { lr = 0.1 }) }
end

function adapted.train(state, steps)
  for _ = 1, steps do
    state.optimizer:zero_grad()
    state.model():backward()
    state.optimizer:step()
    state.model.average:lerp_(state.model.adapter:detach(), 0.5)
  end
  return state
end

return adapted
