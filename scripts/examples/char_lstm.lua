-- A character-level LSTM that keeps its hidden state from one step to the next.
--
-- The text is cut into parallel streams, which dist.split shares out. The hidden state is then split too, and resumes
-- from a checkpoint on any number of ranks. Reset methods go through the wrapper, so hooks run.
local ddp = require("ddp")
local nn, optim, dist = ddp.nn, ddp.optim, ddp.dist
local F = nn.functional

local options = ddp.options("Trains an LSTM to predict the next byte of a text.", {
  { "--text", "path", default = arg[0], help = "the file to learn" },
  { "--epochs", "count", default = 30, help = "passes over the text" },
  { "--streams", "count", default = 6, help = "places at which the text is read, over all ranks" },
  { "--length", "count", default = 32, help = "bytes of each stream in a step" },
  { "--width", "count", default = 96, help = "the size of the hidden state" },
  { "--dtype", { "float32", "float64" }, default = "float32", help = "of the weights" },
  { "--checkpoint", "path", help = "resumes from this file; on SIGTERM or SIGUSR1, saves and stops" },
})
local BYTES = 256

local StatefulLSTM = nn.Module:extend("StatefulLSTM")

---@param width integer
function StatefulLSTM:init(width)
  self.cells = nn.LSTM(width, width, { batch_first = true })
end

---@param x ddp.Tensor
---@return ddp.Tensor
function StatefulLSTM:forward(x)
  local output, state = self.cells(x, self.hidden_state)
  -- Detaching ends the graph here, so that the next step can have its own.
  self.hidden_state = { state[1]:detach(), state[2]:detach() }
  return output
end

function StatefulLSTM:reset_hidden_state()
  self.hidden_state = nil
end

local CharModel = nn.Module:extend("CharModel")

---@param width integer
function CharModel:init(width)
  self.embed = nn.Embedding(BYTES, width)
  self.lstm = StatefulLSTM(width)
  self.head = nn.Linear(width, BYTES)
end

---@param tokens ddp.Tensor shape (streams, length)
---@return ddp.Tensor # shape (streams * length, BYTES)
function CharModel:forward(tokens)
  return self.head(self.lstm(self.embed(tokens))):flatten(1, 2)
end

---@return ddp.Tensor # a stream in each row, as token ids from 1
local function read_streams()
  local file = assert(io.open(options.text, "rb"))
  local text, tokens = assert(file:read("*a")), {}
  file:close()
  local length = math.floor(#text / options.streams)
  assert(length > 1, "the text is too short for so many streams")
  for position = 1, length * options.streams do
    tokens[position] = text:byte(position) + 1
  end
  return dist.split(ddp.tensor(tokens, "int64", dist.device()):view(options.streams, length))
end

ddp.manual_seed(1)
local streams = read_streams()
local model = nn.DDP(CharModel(options.width):to(dist.device(), options.dtype))
local optimizer = optim.AdamW(model:parameters(), { lr = 1e-2 })

local resets = 0
model:register_reset_hook(function()
  resets = resets + 1
end)

model.head:reset_parameters()

-- A checkpoint holds the hidden state with the model. The place in the text is ours to give.
local start = { epoch = 1, first = 1 }
if options.checkpoint and ddp.checkpoint.exists(options.checkpoint) then
  start = ddp.checkpoint.load(options.checkpoint, { model = model, optimizer = optimizer })
  resets = start.resets
end

for epoch = start.epoch, options.epochs do
  local loss
  for first = epoch == start.epoch and start.first or 1, streams:size(2) - 1, options.length do
    if options.checkpoint and ddp.checkpoint.requested() then
      local state = { model = model, optimizer = optimizer, epoch = epoch, first = first, resets = resets }
      ddp.checkpoint.save(options.checkpoint, state)
      return { model = model }
    elseif first == 1 then
      model.lstm:reset_hidden_state()
    end
    local length = math.min(options.length, streams:size(2) - first)
    local targets = streams:narrow(2, first + 1, length):flatten()
    optimizer:zero_grad()
    loss = F.cross_entropy(model(streams:narrow(2, first, length)), targets)
    loss:backward()
    nn.utils.clip_grad_norm_(model:parameters(), 1)
    optimizer:step()
  end
  dist.print(("epoch %d: %.3f bits a byte, after %d resets"):format(epoch, loss:item() / math.log(2), resets))
end

return { model = model }
