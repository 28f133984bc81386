local checks = require("ddp.internal.checks")
local datasets = require("ddp.data.datasets")
local errors = require("ddp.internal.errors")
local fingerprint = require("ddp.data.fingerprint")
local operators = require("ddp.internal.operators")

--- Samples that are the rows of some tensors.
---@class ddp.data.TensorDataset: ddp.data.Dataset
---@field tensors ddp.Tensor[]
local TensorDataset = {}
TensorDataset.__index = TensorDataset

local check = checks("TensorDataset")

fingerprint.define(TensorDataset, function(self)
  return fingerprint.of_rows(self, self.tensors)
end)

--- The number of samples.
---@return integer
function TensorDataset:size()
  return self.tensors[1]:size(1)
end

---@return string
function TensorDataset:__tostring()
  return ("TensorDataset(%d samples)"):format(self:size())
end

--- One sample.
---@param index integer
---@return ddp.Tensor ... a row of each tensor
function TensorDataset:get(index)
  local rows = {}
  for position, tensor in ipairs(self.tensors) do
    rows[position] = tensor:select(1, index)
  end
  return unpack(rows)
end

--- The samples at `indices`, stacked.
---@param indices ddp.Tensor
---@return ddp.Tensor ...
function TensorDataset:get_batch(indices)
  local batches = {}
  for position, tensor in ipairs(self.tensors) do
    batches[position] = tensor:index_select(1, indices:to(tensor.device))
  end
  return unpack(batches)
end

datasets.declare_samplewise(TensorDataset.get_batch)

--- A data set whose samples are the rows of some tensors.
---@param ... ddp.Tensor with one row for each sample
---@return ddp.data.TensorDataset
return function(...)
  local tensors = { ... }
  for position = 1, math.max(select("#", ...), 1) do
    local tensor = check:tensor("argument " .. position, tensors[position])
    if tensor:dim() == 0 then
      errors.raise("TensorDataset: tensor %d is a scalar, but needs a row for each sample", position)
    elseif tensor:size(1) ~= tensors[1]:size(1) then
      local message = "TensorDataset: tensor %d has %d rows, but the first has %d; each needs one for each sample"
      errors.raise(message, position, tensor:size(1), tensors[1]:size(1))
    end
    -- Any rank may be asked for any row.
    tensors[position] = tensor.split_dim and operators._whole(tensor, "TensorDataset") or tensor
  end
  return setmetatable({ tensors = tensors }, TensorDataset)
end
