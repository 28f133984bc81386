-- A mixture of experts: each token goes to two, up to their capacity, and a second loss balances their load.
local ddp = require("ddp")
local nn, optim, data = ddp.nn, ddp.optim, ddp.data
local F = nn.functional

local WIDTH, EXPERTS, CHOSEN, WORDS = 4, 5, 2, 9

local Mixture = nn.Module:extend("Mixture")

function Mixture:init()
  self.gate, self.experts = nn.Linear(WIDTH, EXPERTS, { bias = false }), nn.ModuleList()
  for _ = 1, EXPERTS do
    self.experts:append(nn.Sequential(nn.Linear(WIDTH, 6), nn.GELU(), nn.Dropout(0.1), nn.Linear(6, WIDTH)))
  end
end

function Mixture:forward(x)
  local tokens = x:reshape(-1, WIDTH)
  local logits = self.gate(tokens)
  local chances = (logits + 0.1 * ddp.randn_like(logits)):softmax(2)
  local weights, choices = chances:topk(CHOSEN)
  weights = weights / weights:sum(2, true)
  local capacity, output = math.ceil(#tokens * CHOSEN / EXPERTS), ddp.zeros_like(tokens)
  for number, expert in ipairs(self.experts) do
    local is_chosen = choices:eq(number)
    local is_routed = is_chosen:any(2)
    is_routed = is_routed:logical_and(is_routed:cumsum(1):le(capacity))
    if is_routed:any():item() then
      local weight = (weights * is_chosen):sum(2, true)[is_routed]
      output = output:index_add(1, ddp.arange(#tokens)[is_routed], weight * expert(tokens[is_routed]))
    end
  end
  local load = F.one_hot(choices[{ {}, 1 }], EXPERTS):type_as(x):mean(1)
  return output:view_as(x), EXPERTS * (load * chances:mean(1)):sum()
end

local Classifier = nn.Module:extend("Classifier")

function Classifier:init()
  self.embed, self.norm = nn.Embedding(WORDS, WIDTH), nn.LayerNorm(WIDTH)
  self.mixture, self.head = Mixture(), nn.Linear(WIDTH, 3)
end

function Classifier:forward(ids)
  local x = self.embed(ids)
  local mixed, imbalance = self.mixture(self.norm(x))
  return self.head((x + mixed):mean(2)), imbalance
end

ddp.manual_seed(5)
local dataset = data.TensorDataset(ddp.randint(1, WORDS, { 15, 3 }), ddp.randint(1, 3, { 15 }))
local loader = data.Loader(dataset, { global_batch_size = 7, shuffle = true })
local model = nn.DDP(Classifier():double())
local optimizer = optim.AdamW(model:parameters(), { lr = 0.02, eps = 1e-3 })

local losses = {}
for _ = 1, 2 do
  for ids, labels in loader:batches() do
    local logits, imbalance = model(ids)
    local loss = F.cross_entropy(logits, labels) + 0.1 * imbalance
    optimizer:zero_grad()
    loss:backward()
    optimizer:step()
    table.insert(losses, loss:item())
  end
end

return { model = model, losses = losses }
