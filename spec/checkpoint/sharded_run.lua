--- A training run whose model can be sharded, with sizes that no number of ranks divides.
local ddp = require("ddp")

local nn, optim, dist = ddp.nn, ddp.optim, ddp.dist

local sharded_run = { LEVELS = { false, "optimizer", "gradients", "parameters" }, LAST = 7 }

local Net = nn.Module:extend("ShardedNet")

function Net:init()
  self.image, self.norm = nn.Conv2d(1, 5, 2, { bias = false }), nn.BatchNorm2d(5)
  self.positions, self.gain = nn.Parameter(ddp.randn(1, 5, 1, 1)), nn.Parameter(ddp.ones({}))
  self.base = nn.Linear(5, 7):requires_grad_(false)
  self.left, self.right, self.unused = nn.Linear(7, 7), nn.Linear(7, 7), nn.Linear(1, 2)
  self.right.weight = self.left.weight
  self.head = nn.LazyLinear(2)
end

function Net:forward(x)
  x = self.base((self.norm(self.image(x)) * self.positions):flatten(2)) * self.gain
  return self.head(self.right(nn.functional.dropout(self.left(x), 0.2):tanh()))
end

--- Only the frozen layer is the same for every `seed`.
function sharded_run.build(level, seed)
  ddp.manual_seed(seed, { shared = true })
  local net = Net():to(dist.device(), "float64")
  net.base.weight.data:copy_(ddp.arange(35):view(7, 5):mul(0.125):remainder(1))
  net.base.bias.data:zero_()
  local model = nn.DDP(net, { shard = level })
  return {
    model = model,
    optimizer = optim.AdamW(model:parameters(), { lr = 0.05 }),
    second = optim.Adafactor({ net.left.weight }, { lr = 0.05 }),
  }
end

--- Pass 3 leaves gradients that the ranks have averaged, and 5 ones that they have not.
function sharded_run.train(state, first, pause)
  for pass = first, sharded_run.LAST do
    local x = dist.split(ddp.arange(20, { dtype = "float64", device = dist.device() }):mul(pass):sin():view(5, 1, 2, 2))
    local function backward()
      state.model(x):sub(1):pow(2):mean():backward()
    end
    if pass ~= 4 and pass ~= 6 then
      state.optimizer:zero_grad()
    end
    if pass == 5 then
      state.model:no_sync(backward)
    else
      backward()
    end
    if pass ~= 3 and pass ~= 5 then
      state.optimizer:step()
      state.second:step()
      state.best = state.best or ddp.deepcopy(state.model:state_dict())
    end
    if pause then
      pause(pass)
    end
  end
  local outcome = { best = state.best["left.weight"]:tolist() }
  for name, tensor in pairs(state.model:state_dict()) do
    outcome[name] = tensor:tolist()
  end
  return outcome
end

return sharded_run
