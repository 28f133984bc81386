--- How samples are dealt to the ranks: in contiguous shares that differ by at most one, the larger first.
local dist = require("ddp.dist")

local share = {}

--- This rank's part of `count` samples.
---@param count integer
---@return integer offset
---@return integer length
function share.bounds(count)
  local rank, ranks = dist.rank(), dist.world_size()
  local least, larger = math.floor(count / ranks), count % ranks
  return rank * least + math.min(rank, larger), least + (rank < larger and 1 or 0)
end

--- The rows of a whole batch that a loader gives this rank.
---@param batch ddp.Tensor
---@return ddp.Tensor
function share.of(batch)
  local offset, length = share.bounds(batch:size(1))
  return batch:narrow(1, offset + 1, length)
end

return share
