-- Gradient accumulation under no_sync, with a large embedding table whose gradient is sparse.
--
-- No gradient is sent until the step, and then only the rows that were used.
local ddp = require("ddp")
local nn, optim, dist, data = ddp.nn, ddp.optim, ddp.dist, ddp.data
local F = nn.functional

local options = ddp.options("Trains a bag-of-words classifier in micro-batches.", {
  { "--steps", "count", default = 60, help = "updates of the weights" },
  { "--batch-size", "count", default = 50, help = "sentences in each step, over all ranks" },
  { "--micro-batch-size", "count", default = 16, help = "the most sentences that are taken at once" },
  { "--vocabulary", "count", default = 100000, help = "rows of the embedding table" },
  { "--dtype", { "float32", "float64" }, default = "float32", help = "of the weights" },
})
local WORDS, COMMON_WORDS = 5, math.min(40, options.vocabulary)

local Bag = nn.Module:extend("Bag")

function Bag:init()
  self.embed = nn.Embedding(options.vocabulary, 8, { sparse = true })
  self.head = nn.Linear(8, 2)
end

---@param sentences ddp.Tensor shape (N, WORDS)
---@return ddp.Tensor
function Bag:forward(sentences)
  return self.head(self.embed(sentences):mean(2))
end

ddp.manual_seed(1)
local model = nn.DDP(Bag():to(dist.device(), options.dtype))
local optimizer = optim.Adam(model:parameters(), { lr = 5e-2 })

local all_sentences = ddp.randint(1, COMMON_WORDS, { options.steps * options.batch_size, WORDS })
local loader = data.Loader(data.TensorDataset(all_sentences), {
  global_batch_size = options.batch_size,
  device = dist.device(),
})

---@param sentences ddp.Tensor
---@return ddp.Tensor # their mean loss
local function accumulate(sentences)
  local total = 0
  for _, part in ipairs(sentences:split(options.micro_batch_size)) do
    local labels = part:sum(2):gt(WORDS * COMMON_WORDS / 2) + 1
    local loss = F.cross_entropy(model(part), labels, { reduction = "sum" }) / #sentences
    loss:backward()
    total = loss:detach() + total
  end
  return total
end

local bytes_before, step = dist.stats().bytes, 0
for sentences in loader:batches() do
  optimizer:zero_grad()
  local loss = model:no_sync(accumulate, sentences)
  optimizer:step() -- It first reduces what no_sync left.
  step = step + 1
  if step % 20 == 0 or step == options.steps then
    dist.print(("step %d: loss %.4f"):format(step, loss:item()))
  end
end
local sent = (dist.stats().bytes - bytes_before) / options.steps
dist.print(("%.0f bytes a step, for a table of %d values"):format(sent, model.embed.weight:numel()))

return { model = model }
