-- A time-major LSTM language model on padded sentences, with tied weights, trained in two pieces of each sentence.
local ddp = require("ddp")
local nn, optim, data = ddp.nn, ddp.optim, ddp.data
local F = nn.functional

local WORDS, PADDING, WIDTH, LAYERS, PIECE = 8, 1, 5, 2, 3

local LanguageModel = nn.Module:extend("LanguageModel")

function LanguageModel:init()
  self.embed, self.dropout = nn.Embedding(WORDS, WIDTH, { padding_idx = PADDING }), nn.Dropout(0.2)
  self.lstm, self.head = nn.LSTM(WIDTH, WIDTH, LAYERS, { dropout = 0.2 }), nn.Linear(WIDTH, WORDS)
  self.head.weight = self.embed.weight
end

function LanguageModel:first_state(batch_size)
  local zeros = self.head.weight:new_zeros(LAYERS, batch_size, WIDTH)
  return { zeros, zeros }
end

function LanguageModel:forward(ids, state)
  local output
  output, state = self.lstm(self.dropout(self.embed(ids)), state)
  -- One mask for all steps of a sentence.
  local kept = F.dropout(output:new_ones(1, output:size(2), WIDTH), 0.2, self.training)
  return self.head((output * kept):view(-1, WIDTH)), state
end

ddp.manual_seed(6)
local lengths = ddp.randint(5, 2 * PIECE + 1, { 16, 1 })
local sentences =
  ddp.randint(2, WORDS, { 16, 2 * PIECE + 1 }):masked_fill(ddp.arange(2 * PIECE + 1):gt(lengths), PADDING)
local loader = data.Loader(data.TensorDataset(sentences), { global_batch_size = 7, shuffle = true })
local model = nn.DDP(LanguageModel():double())
local optimizer = optim.SGD(model:parameters(), { lr = 1 })

local losses = {}
for _ = 1, 2 do
  for batch in loader:batches() do
    local ids, state = batch:t():contiguous(), model:first_state(#batch)
    for first = 1, #ids - 1, PIECE do
      local logits
      logits, state = model(ids[{ { first, first + PIECE - 1 } }], { state[1]:detach(), state[2]:detach() })
      local loss = F.cross_entropy(logits, ids[{ { first + 1, first + PIECE } }]:view(-1), { ignore_index = PADDING })
      optimizer:zero_grad()
      loss:backward()
      nn.utils.clip_grad_norm_(model:parameters(), 0.25)
      optimizer:step()
      table.insert(losses, loss:item())
    end
  end
end

model:eval()
local total, words = 0, 0
for batch in loader:batches() do
  local ids = batch:t()
  local targets = ids[{ { 2, -1 } }]:reshape(-1)
  local logits = ddp.no_grad(model, ids[{ { 1, -2 } }])
  total = total + F.cross_entropy(logits, targets, { ignore_index = PADDING, reduction = "sum" }):item()
  words = words + targets:ne(PADDING):sum():item()
end

return { model = model, losses = losses, perplexity = math.exp(total / words) }
