--- Loads some of a batch's samples on this rank, and stacks them. All of it runs inside a pass.
local checks = require("ddp.internal.checks")
local collate = require("ddp.data.collate")
local datasets = require("ddp.data.datasets")
local handle = require("ddp.internal.handle")
local passes = require("ddp.data.passes")
local subset = require("ddp.data.subset")

local loading = {}

local check = checks("Loader")

--- What a loader has learnt of its data set.
---@class ddp.data.Findings
---@field fractional table<string, boolean> the parts of a sample that have held a fraction
---@field loads_whole boolean? whether shares have been seen not to make up one process's batch
---@field gives_rows boolean? whether get_batch has been seen to put the samples along the first dimension

--- A loader at work on one epoch.
---@class ddp.data.Run
---@field loader ddp.data.Loader
---@field pass ddp.data.Pass
---@field findings ddp.data.Findings
---@field is_stream boolean
---@field count integer? of the data set's samples, unless it is a stream
---@field site string? the line that began it
---@field has_begun boolean? whether it has given a batch
---@field noted ddp.data.Fingerprint? its order, for the next step

--- Applies `convert` to the tensors in a value. Tables are copied, as they may be the data set's own.
---@param value any
---@param convert fun(tensor: ddp.Tensor, first: any, second: any): ddp.Tensor
---@param first any
---@param second any
---@return any
function loading.map(value, convert, first, second)
  if type(value) ~= "table" then
    return handle.is_tensor(value) and convert(value, first, second) or value
  end
  local copy = {}
  for key, item in next, value do
    if type(item) == "table" then
      item = loading.map(item, convert, first, second)
    elseif handle.is_tensor(item) then
      item = convert(item, first, second)
    end
    copy[key] = item
  end
  return setmetatable(copy, getmetatable(value))
end

--- The first dimension of a tensor that has this size.
---@param tensor ddp.Tensor
---@param size integer
---@return integer?
function loading.dim_of_size(tensor, size)
  local info = handle.describe(tensor)
  for dim = 1, info.ndim do
    if info.shape[dim - 1] == size then
      return dim
    end
  end
  return nil
end

--- Whether the data set stacks the samples itself.
---@param loader ddp.data.Loader
---@param batch ddp.data.Batch
---@return boolean
function loading.is_by_batch(loader, batch)
  return loader.dataset.get_batch ~= nil and not loader.collate_fn and not batch.samples
end

--- The number by which messages know each sample: its index, or its place in a stream.
---@param batch ddp.data.Batch
---@param offset integer
---@param length integer
---@return integer[]
local function numbers_of(batch, offset, length)
  if batch.indices then
    return batch.indices:narrow(1, offset + 1, length):tolist()
  end
  local numbers = {}
  for position = 1, length do
    numbers[position] = batch.start + offset + position
  end
  return numbers
end

---@param run ddp.data.Run
---@param index integer
---@return any[] # the values that `get` returns
function loading.sample(run, index)
  passes.draw_for_sample(run.pass, subset.original_index(run.loader.dataset, index))
  return { datasets.get(run.loader.dataset, index, run.pass) }
end

---@param run ddp.data.Run
---@param batch ddp.data.Batch
---@param offset integer
---@param length integer
---@return any[][]
function loading.samples(run, batch, offset, length)
  if batch.samples then
    return table.move(batch.samples, offset + 1, offset + length, 1, {})
  end
  local samples = {}
  for position, index in ipairs(numbers_of(batch, offset, length)) do
    samples[position] = loading.sample(run, index)
  end
  return samples
end

---@param values any[]
---@return any[]
local function checked(values)
  check:that("the first value of a batch", values[1], values[1], "a tensor or a table")
  return values
end

--- A copy of a sample's tensors and plain tables. On several ranks a `collate_fn` gets samples that were sent, so what
--- it changes must not reach the data set in one process either.
---@param value any
---@param enclosing table<table, table> the copies that are being made
---@return any
local function copy_of(value, enclosing)
  if handle.is_tensor(value) then
    return (value.requires_grad or value.is_sparse) and value or value:clone()
  elseif type(value) ~= "table" or getmetatable(value) ~= nil then
    return value
  elseif enclosing[value] then
    return enclosing[value]
  end
  local copy = {}
  enclosing[value] = copy
  for key, item in next, value do
    copy[key] = copy_of(item, enclosing)
  end
  enclosing[value] = nil
  return copy
end

--- Stacks samples that follow each other in a batch.
---@param run ddp.data.Run
---@param batch ddp.data.Batch
---@param offset integer of the first
---@param samples any[][]
---@return any[] # the values that the loader yields
function loading.collate(run, batch, offset, samples)
  local loader = run.loader
  if not loader.collate_fn then
    return collate(samples, { indices = numbers_of(batch, offset, #samples), fractional = run.findings.fractional })
  end
  local given, enclosing = {}, {}
  for position, sample in ipairs(samples) do
    given[position] = copy_of(table.maxn(sample) > 1 and sample or sample[1], enclosing)
  end
  passes.draw_for(run.pass, "batch", batch.start + offset)
  return checked({ loader.collate_fn(given) })
end

--- A batch of one sample, without it.
---@param value any
---@return any
local function emptied(value)
  if handle.is_tensor(value) then
    local dim = loading.dim_of_size(value, 1)
    return dim and value:narrow(dim, 1, 0) or value
  elseif type(value) ~= "table" then
    return value
  end
  local copy = {}
  for key, item in next, value do
    local is_sample = key == 1 and #value == 1 and type(item) ~= "table" and not handle.is_tensor(item)
    if not is_sample then
      copy[key] = emptied(item)
    end
  end
  return setmetatable(copy, getmetatable(value))
end

--- The values that a loader yields for some samples of a batch, which may be none.
---@param run ddp.data.Run
---@param batch ddp.data.Batch
---@param offset integer
---@param length integer
---@return any[]
function loading.part(run, batch, offset, length)
  if loading.is_by_batch(run.loader, batch) then
    passes.draw_for(run.pass, "batch", batch.start + offset)
    local indices = length == batch.length and batch.indices or batch.indices:narrow(1, offset + 1, length)
    return checked({ run.loader.dataset:get_batch(indices, run.pass) })
  elseif length > 0 then
    return loading.collate(run, batch, offset, loading.samples(run, batch, offset, length))
  end
  -- The batch's first sample lends its form.
  local values = loading.part(run, batch, 0, 1)
  for position, value in next, values do
    values[position] = emptied(value)
  end
  return values
end

return loading
