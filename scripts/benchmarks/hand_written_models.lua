--- The benchmark's models with layers written by hand, each the twin of the class with its name in pytorch_ddp.py.
local ddp = require("ddp")
local VOCABULARY = require("language_models").VOCABULARY
local nn = ddp.nn
local F = nn.functional

---@param x ddp.Tensor
---@return ddp.Tensor # x over the root mean square of its last dimension
local function normalise(x)
  return x * (x:pow(2):mean(-1, true) + 1e-5):rsqrt()
end

---@param x ddp.Tensor
---@param cos ddp.Tensor
---@param sin ddp.Tensor
---@return ddp.Tensor
local function rotate(x, cos, sin)
  local first, second = unpack(x:chunk(2, -1))
  return x * cos + ddp.cat({ -second, first }, -1) * sin
end

--- The norm, the rotation and the gate are written by hand, as in Hugging Face's Llama.
local LlamaBlock = nn.Module:extend("LlamaBlock")

---@param width integer
---@param heads integer
function LlamaBlock:init(width, heads)
  local function linear(fan_in, fan_out)
    return nn.Linear(fan_in, fan_out, { bias = false })
  end
  self.heads = heads
  self.gain1, self.gain2 = nn.Parameter(ddp.ones(width)), nn.Parameter(ddp.ones(width))
  self.q, self.k, self.v = linear(width, width), linear(width, width), linear(width, width)
  self.out = linear(width, width)
  self.gate, self.up, self.down = linear(width, 3 * width), linear(width, 3 * width), linear(3 * width, width)
end

---@param x ddp.Tensor
---@param cos ddp.Tensor
---@param sin ddp.Tensor
---@return ddp.Tensor
function LlamaBlock:forward(x, cos, sin)
  local batch, length, width = unpack(x.shape)
  local h = normalise(x) * self.gain1
  local function heads_of(layer)
    return layer(h):view(batch, length, self.heads, -1):transpose(2, 3)
  end
  local q, k, v = heads_of(self.q), heads_of(self.k), heads_of(self.v)
  local mixed = F.scaled_dot_product_attention(rotate(q, cos, sin), rotate(k, cos, sin), v, { is_causal = true })
  x = x + self.out(mixed:transpose(2, 3):reshape(batch, length, width))
  h = normalise(x) * self.gain2
  return x + self.down(F.silu(self.gate(h)) * self.up(h))
end

local Llama = nn.Module:extend("Llama")

function Llama:init()
  local width, length = 256, 128
  self.embed, self.head = nn.Embedding(VOCABULARY, width), nn.Linear(width, VOCABULARY)
  self.blocks = { LlamaBlock(width, 4), LlamaBlock(width, 4), LlamaBlock(width, 4), LlamaBlock(width, 4) }
  local angles = ddp.arange(0, length - 1):float():outer(1e4 ^ -ddp.linspace(0, 1, width / 8)):tile(1, 2)
  self.cos, self.sin = nn.Buffer(angles:cos()), nn.Buffer(angles:sin())
end

---@param tokens ddp.Tensor
---@return ddp.Tensor
function Llama:forward(tokens)
  local x = self.embed(tokens)
  for _, block in ipairs(self.blocks) do
    x = block(x, self.cos, self.sin)
  end
  return self.head(x):flatten(1, 2)
end

--- A normalised LSTM cell, stepped in a loop.
local Cell = nn.Module:extend("Cell")

function Cell:init()
  local width = 64
  self.embed, self.head = nn.Embedding(VOCABULARY, 4 * width), nn.Linear(width, VOCABULARY)
  self.recur = nn.Linear(width, 4 * width)
end

---@param tokens ddp.Tensor
---@return ddp.Tensor
function Cell:forward(tokens)
  local h = self.head.weight:new_zeros(#tokens, self.recur.in_features)
  local c, states = h, {}
  for position, x in ipairs(self.embed(tokens):unbind(2)) do
    local i, f, g, o = unpack((x + self.recur(h)):chunk(4, -1))
    c = (f + 1):sigmoid() * c + i:sigmoid() * g:tanh()
    h = o:sigmoid() * normalise(c - c:mean(-1, true)):tanh()
    states[position] = h
  end
  return self.head(ddp.stack(states, 2)):flatten(1, 2)
end

--- A learned activation for each feature: a sum of Gaussian bumps.
local Basis = nn.Module:extend("Basis")

function Basis:init()
  local width, bumps = 128, 16
  self.centres = nn.Parameter(ddp.linspace(-2, 2, bumps):tile(width, 1))
  self.sharpness, self.heights = nn.Parameter(ddp.ones(width, bumps)), nn.Parameter(ddp.randn(width, bumps) / 4)
  self.mix = nn.Linear(width, width)
end

---@param x ddp.Tensor
---@return ddp.Tensor
function Basis:forward(x)
  local distances = (x:unsqueeze(-1) - self.centres) * self.sharpness
  local bumps = ddp.exp(-distances:pow(2))
  return self.mix((bumps * self.heights):sum(-1) + x * x:sigmoid())
end

return { Llama = Llama, Cell = Cell, Basis = Basis }
