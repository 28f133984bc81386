--- Rotary position embedding. Features i and i + head_dim / 2 of a head are a point of the plane, which is turned by
--- the token's position times frequency i. A scaling slows frequencies down, for longer texts than the model first saw.
local ddp = require("ddp")

local rotary = {}

---@param value number
---@return number
local function within_unit(value)
  return math.min(math.max(value, 0), 1)
end

--- For each kind of scaling, how much of frequency number `pair`, from 0, is divided by the factor: from 0 to 1.
---@type table<string, fun(scaling: table, config: table, pair: integer, frequency: number): number>
local SLOWED = {}

function SLOWED.linear()
  return 1
end

function SLOWED.llama3(scaling, _, _, frequency)
  local turns = scaling.original_max_position_embeddings * frequency / (2 * math.pi)
  return within_unit((scaling.high_freq_factor - turns) / (scaling.high_freq_factor - scaling.low_freq_factor))
end

function SLOWED.yarn(scaling, config, pair)
  local function pair_with(turns)
    local period = scaling.original_max_position_embeddings / (2 * math.pi * turns)
    return config.head_dim / 2 * math.log(period) / math.log(config.rope_theta)
  end
  local first, last = pair_with(scaling.beta_fast), pair_with(scaling.beta_slow)
  if scaling.truncate then
    first, last = math.floor(first), math.ceil(last)
  end
  first, last = math.max(first, 0), math.min(last, config.head_dim - 1)
  return within_unit((pair - first) / (last == first and 1e-3 or last - first))
end

--- The first half of the frequencies is negative, which gives the sines their signs.
---@alias ddp.models.Rotary { frequencies: number[], magnitude: number }

---@param config table<string, any>
---@return ddp.models.Rotary
function rotary.new(config)
  local scaling, pair_count, frequencies = config.rope_scaling, config.head_dim / 2, {}
  for pair = 0, pair_count - 1 do
    local frequency = config.rope_theta ^ (-pair / pair_count)
    if scaling then
      local slowed = SLOWED[scaling.rope_type](scaling, config, pair, frequency)
      frequency = frequency * (1 - slowed + slowed / scaling.factor)
    end
    frequencies[pair + 1], frequencies[pair_count + pair + 1] = -frequency, frequency
  end
  return { frequencies = frequencies, magnitude = scaling and scaling.attention_factor or 1 }
end

--- Both have the shape (N, T, 1, head_dim), or lack N.
---@alias ddp.models.Rotation { cos: ddp.Tensor, sin: ddp.Tensor }

---@param embedding ddp.models.Rotary
---@param positions ddp.Tensor from 1
---@param like ddp.Tensor lends its device and dtype
---@return ddp.models.Rotation
function rotary.at(embedding, positions, like)
  local dtype = like.dtype == "float64" and "float64" or "float32"
  local frequencies = ddp.tensor(embedding.frequencies, dtype, like.device)
  local angles = (positions - 1):to(dtype, like.device):unsqueeze(-1):unsqueeze(-1) * frequencies
  return {
    cos = (angles:cos() * embedding.magnitude):to(like.dtype),
    sin = (angles:sin() * embedding.magnitude):to(like.dtype),
  }
end

---@param x ddp.Tensor shape (N, T, heads, head_dim)
---@param rotation ddp.models.Rotation
---@return ddp.Tensor
function rotary.apply(x, rotation)
  return x * rotation.cos + x:roll(x:size(4) / 2, 4) * rotation.sin
end

return rotary
