--- The order of an epoch's samples: shuffled by a pass's seed and epoch, or else ascending.
local datasets = require("ddp.data.datasets")
local ddp = require("ddp")
local digest = require("ddp.data.digest")
local operators = require("ddp.internal.operators")

local permutation = {}

local ROUNDS = 6

--- The indices, on the CPU, of the `length` samples that come after the first `start`.
---@alias ddp.data.Permutation fun(start: integer, length: integer): ddp.Tensor

---@param count integer
---@param pass ddp.data.Pass?
---@return ddp.data.Permutation
function permutation.stored(count, pass)
  local all = pass and operators._seeded_permutation(count, pass.seed, pass.epoch)
    or ddp.arange(count, { device = "cpu" })
  return function(start, length)
    return (all:narrow(1, start + 1, length))
  end
end

--- A Feistel network, which permutes the numbers below side * side. It is applied again while the result is too large.
---@param position integer from 0
---@param count integer
---@param side integer
---@param keys integer[]
---@return integer
local function shuffled(position, count, side, keys)
  repeat
    local left, right = math.floor(position / side), position % side
    for round = 1, ROUNDS do
      left, right = right, (left + digest.number(keys[round], right)) % side
    end
    position = left * side + right
  until position < count
  return position
end

--- It takes no memory, however many samples there are.
---@param count integer
---@param pass ddp.data.Pass?
---@return ddp.data.Permutation
function permutation.computed(count, pass)
  local side, keys = math.floor(math.sqrt(count)) + 1, {}
  for round = 1, ROUNDS do
    keys[round] = pass and digest.number(digest.number(round, pass.seed), pass.epoch)
  end
  return function(start, length)
    local indices = {}
    for offset = 0, length - 1 do
      indices[offset + 1] = 1 + (pass and shuffled(start + offset, count, side, keys) or start + offset)
    end
    return (datasets.index_tensor(indices))
  end
end

return permutation
