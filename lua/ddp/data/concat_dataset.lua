local checks = require("ddp.internal.checks")
local datasets = require("ddp.data.datasets")
local digest = require("ddp.data.digest")
local fingerprint = require("ddp.data.fingerprint")
local handle = require("ddp.internal.handle")
local passes = require("ddp.data.passes")

--- The samples of several data sets, one after another.
---@class ddp.data.ConcatDataset: ddp.data.Dataset
---@field datasets ddp.data.Dataset[]
---@field cumulative_sizes integer[] the index of the last sample of each
local ConcatDataset = {}
ConcatDataset.__index = ConcatDataset

local check = checks("ConcatDataset")

fingerprint.define(ConcatDataset, function(self)
  return fingerprint.of_parts(self, self.datasets, digest.text(0, table.concat(self.cumulative_sizes, " ")))
end)

--- The number of samples.
---@return integer
function ConcatDataset:size()
  return self.cumulative_sizes[#self.datasets]
end

---@return string
function ConcatDataset:__tostring()
  return ("ConcatDataset(%d samples of %d data sets)"):format(self:size(), #self.datasets)
end

--- One sample.
---@param index integer
---@return any ...
function ConcatDataset:get(index)
  check:that("index", index, check:integer("index", index, 1) <= self:size(), "from 1 to " .. self:size())
  local ends, low, high = self.cumulative_sizes, 1, #self.datasets
  while low < high do
    local middle = math.floor((low + high) / 2)
    if ends[middle] < index then
      low = middle + 1
    else
      high = middle
    end
  end
  return datasets.get(self.datasets[low], index - (ends[low - 1] or 0), passes.current())
end

--- A data set of the samples of several, one after another.
---@param parts ddp.data.Dataset[]
---@return ddp.data.ConcatDataset
return function(parts)
  local is_list = type(parts) == "table" and #parts > 0 and not datasets.is_indexed(parts)
  check:that("datasets", parts, is_list, "a list of data sets, as in data.ConcatDataset({ first, second })")
  local own, ends = {}, {}
  for position, part in ipairs(parts) do
    own[position] = part
    ends[position] = (ends[position - 1] or 0) + datasets.checked_size(check, ("datasets[%d]"):format(position), part)
  end
  return handle.keep(setmetatable({ datasets = own, cumulative_sizes = ends }, ConcatDataset))
end
