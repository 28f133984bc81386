--- The benchmark's two models of text, each the twin of the class with its name in pytorch_ddp.py.
local ddp = require("ddp")
local nn = ddp.nn
local F = nn.functional

local VOCABULARY = 96

local CharLSTM = nn.Module:extend("CharLSTM")

function CharLSTM:init()
  self.embed = nn.Embedding(VOCABULARY, 128)
  self.lstm = nn.LSTM(128, 256, { num_layers = 2, batch_first = true })
  self.head = nn.Linear(256, VOCABULARY)
end

---@param tokens ddp.Tensor
---@return ddp.Tensor
function CharLSTM:forward(tokens)
  local output = self.lstm(self.embed(tokens))
  return self.head(output):flatten(1, 2)
end

local Block = nn.Module:extend("Block")

---@param width integer
---@param heads integer
function Block:init(width, heads)
  self.heads = heads
  self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
  self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
  self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
end

---@param x ddp.Tensor
---@return ddp.Tensor
function Block:forward(x)
  local batch, length, width = unpack(x.shape)
  local parts = self.qkv(self.norm1(x)):chunk(3, -1)
  for position, part in ipairs(parts) do
    parts[position] = part:view(batch, length, self.heads, -1):transpose(2, 3)
  end
  local mixed = F.scaled_dot_product_attention(parts[1], parts[2], parts[3], { is_causal = true })
  x = x + self.out(mixed:transpose(2, 3):reshape(batch, length, width))
  return x + self.down(F.gelu(self.up(self.norm2(x)), { approximate = "tanh" }))
end

local GPT = nn.Module:extend("GPT")

function GPT:init()
  local width, length = 256, 128
  self.embed = nn.Embedding(VOCABULARY, width)
  self.position = nn.Parameter(ddp.zeros(length, width))
  self.blocks = nn.Sequential(Block(width, 4), Block(width, 4), Block(width, 4), Block(width, 4))
  self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, VOCABULARY)
end

---@param tokens ddp.Tensor
---@return ddp.Tensor
function GPT:forward(tokens)
  return self.head(self.norm(self.blocks(self.embed(tokens) + self.position))):flatten(1, 2)
end

return { VOCABULARY = VOCABULARY, CharLSTM = CharLSTM, GPT = GPT }
