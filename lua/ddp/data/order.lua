--- Which samples make up each batch of an epoch. That depends on the seed and the epoch, and never on the rank.
local checks = require("ddp.internal.checks")
local datasets = require("ddp.data.datasets")
local ddp = require("ddp")
local digest = require("ddp.data.digest")
local errors = require("ddp.internal.errors")
local passes = require("ddp.data.passes")
local permutation = require("ddp.data.permutation")

local order = {}

local check = checks("Loader")

--- Making a stored order takes 48 bytes a sample.
local MOST_STORED = 2 ^ 18

--- One batch, over all ranks.
---@class ddp.data.Batch
---@field start integer how many samples of the epoch come before it
---@field length integer
---@field indices ddp.Tensor? on the CPU
---@field samples any[][]? in place of indices, those of a stream
---@field digest integer? of indices that a user's code chose

---@alias ddp.data.BatchSource fun(start: integer): ddp.data.Batch? must be asked for the batches in their order

---@param value any
---@return boolean
local function is_callable(value)
  return type(value) == "function" or type(value) == "table" and (getmetatable(value) or {}).__call ~= nil
end

---@param value any
---@return boolean
local function is_list(value)
  return ddp.is_tensor(value) and value:dim() > 0 or type(value) == "table" and (#value > 0 or next(value) == nil)
end

---@param name string
---@param sampler any
---@return any
function order.checked_sampler(name, sampler)
  local is_valid = sampler == nil or is_list(sampler) or is_callable(sampler) or datasets.is_stream(sampler)
  return check:that(name, sampler, is_valid, "a list, a tensor, a function of the epoch, or a table with iterate()")
end

--- How many items a sampler or a stream has, if it tells.
---@param source any
---@return integer?
function order.length_of(source)
  if datasets.is_stream(source) then
    return type(source.size) == "function" and check:integer("size()", source:size(), 0) or nil
  end
  return not is_callable(source) and #source or nil
end

--- Starts a sampler or a stream, and returns an iterator over its items. It must run inside a pass.
---@param name string
---@param source any
---@param pass ddp.data.Pass
---@return function
local function open(name, source, pass)
  passes.draw_for(pass, "order", 0)
  local items, state, control = source, nil, nil
  if datasets.is_stream(source) then
    items, state, control = source:iterate(pass.epoch)
  elseif is_callable(source) then
    items, state, control = source(pass.epoch)
  end
  if is_callable(items) then
    local function noted(...)
      control = ...
      return ...
    end
    return function()
      return noted(items(state, control))
    end
  end
  check:that("what " .. name .. " gives", items, is_list(items), "an iterator or a list")
  local list, position = ddp.is_tensor(items) and name ~= "iterate()" and items:tolist() or items, 0
  return function()
    position = position + 1
    return position <= #list and list[position] or nil
  end
end

--- Returns a function that reads on until so many items of the epoch are read, and gives the new ones from `first` on.
---@param name string
---@param source any
---@param pass ddp.data.Pass
---@return fun(first: integer, last: integer): any[][]
local function reader(name, source, pass)
  local items, count, has_ended = nil, 0, false
  local function read(first, last)
    items = items or open(name, source, pass)
    local taken = {}
    while count < last and not has_ended do
      count = count + 1
      passes.draw_for(pass, "order", count)
      local item = { items() }
      has_ended = type(item[1]) == "nil"
      taken[#taken + 1] = count >= first and not has_ended and item or nil
    end
    return taken
  end
  return function(first, last)
    return passes.run(pass, read, first, last)
  end
end

--- An iterator such as `ipairs` gives a position before each value, which would pass for an index.
---@param name string
---@param item any[]
---@return any
local function only_value(name, item)
  if table.maxn(item) > 1 then
    local message =
      "Loader: the iterator of %s gave %d values at once, but must give one; return a list, not its ipairs"
    errors.raise(message, name, table.maxn(item))
  end
  return item[1]
end

---@param name string
---@param start integer
---@param indices any
---@param count integer of the data set
---@return ddp.data.Batch
local function chosen_batch(name, start, indices, count)
  local list = datasets.checked_indices(check, name .. "'s indices", indices, count)
  local tensor = datasets.index_tensor(list)
  return { start = start, length = #list, indices = tensor, digest = digest.tensor(0, tensor) }
end

--- Whether the indices of each batch are computed, rather than taken from a stored order.
---@param loader ddp.data.Loader
---@param count integer?
---@return boolean
function order.is_computed(loader, count)
  return (count or 0) > MOST_STORED and not (loader.shuffle and loader.stores_order)
end

---@param loader ddp.data.Loader
---@param pass ddp.data.Pass
---@param step integer
---@param count integer
---@return ddp.data.BatchSource
local function in_order(loader, pass, step, count)
  local indices_of = (order.is_computed(loader, count) and permutation.computed or permutation.stored)(
    count,
    loader.shuffle and pass or nil
  )
  return function(start)
    local length = math.min(step, count - start)
    return length > 0 and { start = start, length = length, indices = indices_of(start, length) } or nil
  end
end

---@param loader ddp.data.Loader
---@param pass ddp.data.Pass
---@param step integer
---@param count integer
---@return ddp.data.BatchSource
local function from_sampler(loader, pass, step, count)
  local meant_for = type(loader.sampler) == "table" and loader.sampler.dataset_size
  if meant_for and meant_for ~= count then
    local message = "Loader: the sampler is for %s samples, but the data set has %d; give it a weight for each sample"
    errors.raise(message, meant_for, count)
  end
  local read = reader("sampler", loader.sampler, pass)
  return function(start)
    local indices = read(start + 1, start + step)
    for position, item in ipairs(indices) do
      indices[position] = only_value("the sampler", item)
    end
    return #indices > 0 and chosen_batch("the sampler", start, indices, count) or nil
  end
end

---@param loader ddp.data.Loader
---@param pass ddp.data.Pass
---@param step integer
---@return ddp.data.BatchSource
local function from_stream(loader, pass, step)
  local read = reader("iterate()", loader.dataset, pass)
  return function(start)
    local samples = read(start + 1, start + step)
    return #samples > 0 and { start = start, length = #samples, samples = samples } or nil
  end
end

---@param loader ddp.data.Loader
---@param pass ddp.data.Pass
---@param count integer
---@param position integer
---@return ddp.data.BatchSource
---@return integer # how many batches lie before the position
local function from_batch_sampler(loader, pass, count, position)
  local read, number = reader("batch_sampler", loader.batch_sampler, pass), 0
  local function source(start)
    number = number + 1
    local item = read(number, number)[1]
    local batch = item and chosen_batch("the batch_sampler", start, only_value("the batch_sampler", item), count)
    if batch and batch.length == 0 then
      errors.raise("Loader: batch %d of the batch_sampler has no index", number)
    end
    return batch
  end
  local skipped = 0
  while skipped < position do
    local batch = source(skipped)
    skipped = skipped + (batch and batch.length or math.huge)
  end
  if skipped > position then
    errors.raise("Loader: no batch of the batch_sampler ends after %d samples, where the saved epoch stopped", position)
  end
  return source, number
end

--- The batches of an epoch that remain.
---@class ddp.data.Order
---@field package source ddp.data.BatchSource
---@field package queue ddp.data.Batch[] those that were looked at and not yet taken
---@field package start integer of the first that is not in the queue
---@field package left number how many more may come
---@field package least integer the fewest samples in a batch
local Order = {}
Order.__index = Order

---@param self ddp.data.Order
---@return ddp.data.Batch?
local function produce(self)
  local batch = self.left > 0 and self.source(self.start)
  if not batch or batch.length < self.least then
    self.left = 0
    return nil
  end
  self.start, self.left = self.start + batch.length, self.left - 1
  return batch
end

--- The batch so many ahead, from 1; nil past the epoch's end.
---@param ahead integer
---@return ddp.data.Batch?
function Order:peek(ahead)
  while #self.queue < ahead and self.left > 0 do
    self.queue[#self.queue + 1] = produce(self)
  end
  return self.queue[ahead]
end

---@return ddp.data.Batch?
function Order:take()
  if #self.queue > 0 then
    return table.remove(self.queue, 1)
  end
  return produce(self)
end

--- The rest of an epoch, from the loader's position.
---@param loader ddp.data.Loader
---@param pass ddp.data.Pass
---@param sizes { step: integer?, count: integer?, limit: number } samples in a batch and in the data set, and batches
---@return ddp.data.Order
function order.new(loader, pass, sizes)
  local step, position = sizes.step or 1, loader.position
  local source, done
  if loader.batch_sampler then
    source, done = from_batch_sampler(loader, pass, sizes.count, position)
  else
    local make = not sizes.count and from_stream or loader.sampler and from_sampler or in_order
    source, done = make(loader, pass, step, sizes.count), math.ceil(position / step)
  end
  local least = loader.drop_last and step or 1
  return setmetatable(
    { source = source, queue = {}, start = position, left = sizes.limit - done, least = least },
    Order
  )
end

return order
