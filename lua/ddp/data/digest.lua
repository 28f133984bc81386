--- Digests, by which ranks compare their data. Each function extends one, which starts as 0.
local ffi = require("ffi")
local transfer = require("ddp.data.transfer")

local C = require("ddp.internal.native").C

local digest = {}

--- Elements that are read at a time, since a view or a tensor on a GPU must be copied first.
local PIECE = 2 ^ 20

local cell = ffi.new("double[1]")

---@param before integer
---@param text string
---@return integer
function digest.text(before, text)
  return (C.ddp_digest_bytes(before, text, #text))
end

---@param before integer
---@param number number
---@return integer
function digest.number(before, number)
  cell[0] = number
  return (C.ddp_digest_bytes(before, cell, 8))
end

--- Of a tensor with more than `most` elements, only evenly spaced runs of rows count.
---@param before integer
---@param tensor ddp.Tensor dense and ordinary
---@param most number?
---@return integer
function digest.tensor(before, tensor, most)
  local result, count = digest.text(before, tensor.dtype .. table.concat(tensor.shape, " ")), tensor:numel()
  if count <= PIECE then
    return transfer.with_memory(tensor, C.ddp_digest_bytes, result)
  end
  local rows, stride = math.ceil(PIECE * #tensor / count), math.ceil(count / math.min(most or count, count))
  for first = 1, #tensor, rows * stride do
    local piece = tensor:detach():narrow(1, first, math.min(rows, #tensor - first + 1))
    result = transfer.with_memory(piece, C.ddp_digest_bytes, result)
  end
  return result
end

return digest
