--- Packed sequences, and the moves between them and padded batches.
---
--- Both moves are one index_select. On a split batch that leaves each row on its rank, so the data of a packed sequence
--- is one process's, with the rows of each sequence where that sequence was. Only the lengths are known to all ranks.
local ddp = require("ddp")

--- Sequences of different lengths, without padding. `data` has the first step of each, the longest sequence first, then
--- the second step of those that have one, and so on.
---@class ddp.nn.PackedSequence
---@field data ddp.Tensor (the sum of the lengths, ...)
---@field batch_sizes ddp.Tensor how many sequences have each step; int64, on the CPU
---@field sorted_indices ddp.Tensor? the places in the batch, longest first; nil if the batch was in that order
---@field unsorted_indices ddp.Tensor? the inverse of that
local PackedSequence = {}
PackedSequence.__index = PackedSequence

local packed = {}

local ON_HOST = { dtype = "int64", device = "cpu" }

---@param data ddp.Tensor
---@param batch_sizes ddp.Tensor
---@param sorted ddp.Tensor?
---@param unsorted ddp.Tensor?
---@return ddp.nn.PackedSequence
function packed.new(data, batch_sizes, sorted, unsorted)
  local self = { data = data, batch_sizes = batch_sizes, sorted_indices = sorted }
  self.unsorted_indices = unsorted or sorted and sorted:argsort()
  return setmetatable(self, PackedSequence)
end

--- Whether any value is a packed sequence.
---@param value any
---@return boolean
function packed.is_packed(value)
  return getmetatable(value) == PackedSequence
end

--- to(dtype?, device?, non_blocking = false, copy = false): the same sequences, with the data converted.
---@param ... any
---@return ddp.nn.PackedSequence
function PackedSequence:to(...)
  local data, sorted, unsorted = self.data:to(...), self.sorted_indices, self.unsorted_indices
  return packed.new(data, self.batch_sizes, sorted and sorted:to(data.device), unsorted and unsorted:to(data.device))
end

---@return string
function PackedSequence:__tostring()
  return ("PackedSequence(data = %s, batch_sizes = %s)"):format(tostring(self.data), tostring(self.batch_sizes))
end

--- 1 to `count`, as a column.
---@param count integer
---@return ddp.Tensor
local function column(count)
  return ddp.arange(count, ON_HOST):unsqueeze(2)
end

--- For sizes that never grow: how many are at least 1, at least 2, and so on. It turns sorted lengths into batch sizes,
--- and back.
---@param sizes ddp.Tensor
---@return ddp.Tensor
function packed.conjugate(sizes)
  return column(sizes[1]:item()):le(sizes):sum(2)
end

--- Packs a padded batch in the order that `like` has.
---@param padded ddp.Tensor (T, N, ...), or (N, T, ...) with `batch_first`
---@param batch_first boolean
---@param like { batch_sizes: ddp.Tensor, sorted_indices: ddp.Tensor?, unsorted_indices: ddp.Tensor? }
---@return ddp.nn.PackedSequence
function packed.from_padded(padded, batch_first, like)
  local sizes, inner = like.batch_sizes, padded:size(2)
  local places, steps = ddp.arange(padded:size(batch_first and 1 or 2), ON_HOST), column(#sizes)
  local sequences = like.sorted_indices and like.sorted_indices:cpu() or places
  local rows = batch_first and (sequences - 1) * inner + steps or (steps - 1) * inner + sequences
  local data = padded:flatten(1, 2):index_select(1, rows[places:le(sizes:unsqueeze(2))])
  return packed.new(data, sizes, like.sorted_indices, like.unsorted_indices)
end

--- Checks what a script may have put together, and gives the lengths in the order of the batch.
---@param check ddp.Checks
---@param sequence ddp.nn.PackedSequence
---@return ddp.Tensor lengths
---@return ddp.Tensor places of each sequence among the sorted ones
function packed.lengths(check, sequence)
  local data, sizes = check:tensor("data", sequence.data), check:tensor("batch_sizes", sequence.batch_sizes)
  local list = sizes:dim() == 1 and sizes.dtype == "int64" and sizes.device == "cpu" and sizes:tolist() or {}
  local total, is_valid = 0, #list > 0
  for step, size in ipairs(list) do
    total, is_valid = total + size, is_valid and size >= 1 and size <= (list[step - 1] or size)
  end
  check:that("batch_sizes", #list > 0 and list or sizes, is_valid, "positive int64 on the CPU that never grow")
  local rows = data:dim() > 0 and #data or 0
  check:that("the number of rows of the data", rows, rows == total, ("%d, the sum of batch_sizes"):format(total))
  local places = ddp.arange(list[1], ON_HOST)
  if sequence.unsorted_indices then
    local given = check:tensor("unsorted_indices", sequence.unsorted_indices):cpu()
    local is_permutation = given.dtype == "int64" and given:dim() == 1 and given:sort():equal(places)
    places = check:that("sorted_indices", given, is_permutation, ("an order of 1 to %d"):format(list[1]))
  end
  return packed.conjugate(sizes):index_select(1, places), places
end

--- The sequences as (N, steps, ...), in the order of the batch. Beyond its end, each repeats its last step.
---@param check ddp.Checks
---@param sequence ddp.nn.PackedSequence
---@param steps integer?
---@return ddp.Tensor
---@return ddp.Tensor lengths
function packed.to_rows(check, sequence, steps)
  local lengths, places = packed.lengths(check, sequence)
  local sizes = sequence.batch_sizes
  steps = steps or #sizes
  local present = ddp.arange(steps, ON_HOST):minimum(lengths:unsqueeze(2))
  local rows = (sizes:cumsum(1) - sizes):index_select(1, present:flatten()):view(#lengths, steps) + places:unsqueeze(2)
  local shape = { #lengths, steps, unpack(sequence.data.shape, 2) }
  return sequence.data:index_select(1, rows:flatten()):reshape(shape), lengths
end

return packed
