-- Gradient accumulation under no_sync, with a large embedding table whose gradient is sparse.
--
-- Ranks may run different numbers of micro-batches, or none. Nothing is sent until the step, and then only the rows
-- that were used. Meanwhile the loss is added up in the background, and within a subgroup.
local ddp = require("ddp")
local nn, optim, dist, data = ddp.nn, ddp.optim, ddp.dist, ddp.data
local F = nn.functional

local options = ddp.options("Trains a bag-of-words classifier in micro-batches.", {
  { "--steps", "count", default = 60, help = "updates of the weights" },
  { "--batch-size", "count", default = 50, help = "sentences in each step, over all ranks" },
  { "--micro-batch-size", "count", default = 8, help = "the most sentences that a rank takes at once" },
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

ddp.manual_seed(1, { shared = true })
local model = nn.DDP(Bag():to(dist.device(), options.dtype))
local optimizer = optim.Adam(model:parameters(), { lr = 5e-2 })

local even_ranks = {}
for rank = 0, dist.world_size() - 1, 2 do
  table.insert(even_ranks, rank)
end
local evens = dist.new_group(even_ranks)

--- Returns this rank's part of the whole batch's mean loss.
---@param sentences ddp.Tensor this rank's share
---@return ddp.Tensor
local function accumulate(sentences)
  local total = ddp.zeros({}, { dtype = options.dtype, device = dist.device() })
  for first = 1, sentences:size(1), options.micro_batch_size do
    local part = sentences[{ { first, math.min(first + options.micro_batch_size - 1, sentences:size(1)) } }]
    local labels = part:sum(2):gt(WORDS * COMMON_WORDS / 2) + 1
    local loss = F.cross_entropy(model(part), labels, { reduction = "sum" }) / options.batch_size
    total:add_(loss:detach())
    -- Gradients are averaged over the ranks, but these parts must add up.
    local scaled = loss * dist.world_size()
    scaled:backward()
  end
  return total
end

local bytes_before = dist.stats().bytes
for step = 1, options.steps do
  local sentences = data.share(ddp.randint(1, COMMON_WORDS, { options.batch_size, WORDS }, { device = dist.device() }))
  optimizer:zero_grad()
  local own_loss = model:no_sync(function()
    return accumulate(sentences)
  end)
  local loss = own_loss:clone()
  local summing = dist.all_reduce(loss, { async = true })
  optimizer:step() -- It first reduces what no_sync left.
  summing:wait()

  if dist.rank() % 2 == 0 and (step % 20 == 0 or step == options.steps) then
    dist.all_reduce(own_loss, { group = evens })
    dist.print(("step %d: loss %.4f, of which %.4f on even ranks"):format(step, loss:item(), own_loss:item()))
  end
end
local sent = (dist.stats().bytes - bytes_before) / options.steps
dist.print(("%.0f bytes a step, for a table of %d values"):format(sent, model.embed.weight:numel()))

return { model = model }
