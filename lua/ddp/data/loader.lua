--- Cuts a data set into global batches, and gives each rank its share of each.
---
--- The order depends on the seed and the epoch alone, and the position counts samples, so neither depends on the
--- number of ranks. Nothing is sent between ranks, and no rank's random stream is touched.
local checks = require("ddp.internal.checks")
local collate = require("ddp.data.collate")
local consistency = require("ddp.data.consistency")
local ddp = require("ddp")
local dist = require("ddp.dist")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local passes = require("ddp.data.passes")
local share = require("ddp.data.share")

local C = require("ddp.internal.native").C

---@class ddp.data.Loader
---@field dataset ddp.data.Dataset
---@field batch_size integer? per rank
---@field global_batch_size integer?
---@field shuffle boolean
---@field seed integer
---@field drop_last boolean
---@field device string?
---@field epochs_done integer an epoch that was broken out of counts once the next one starts
---@field position integer how many samples of the epoch in progress were handed out, over all ranks
---@field private iterator function? the one that the position follows
---@field private fractional table<string, boolean>
local Loader = {}
Loader.__index = Loader

local NAMES = { "dataset", "batch_size", "shuffle", "global_batch_size", "seed", "drop_last", "device" }
local check = checks("Loader")

---@param loader ddp.data.Loader
---@return integer
local function sample_count(loader)
  return check:integer("the data set's size()", loader.dataset:size(), 0)
end

---@param loader ddp.data.Loader
---@return integer
local function global_size(loader)
  return loader.global_batch_size or loader.batch_size * dist.world_size()
end

--- The order of the epoch that begins, as ranks compare it.
---@param loader ddp.data.Loader
---@return ddp.data.Fingerprint
local function fingerprint_of(loader)
  if not loader.shuffle then
    return { digest = 0, summary = "no shuffling" }
  end
  local summary = ("shuffled for epoch %d with seed %d"):format(loader.epochs_done + 1, loader.seed)
  local advice = "Use one seed on all ranks. Each call of batches() starts an epoch, so for work on one rank alone, "
    .. "make another loader."
  return { digest = consistency.digest(0, summary, 1), summary = summary, advice = advice }
end

--- Moves the tensors in a table to the device, and marks them as what they are, in place. The host does not wait: it
--- stages them in pinned memory, from which a GPU fetches them while it still computes earlier steps.
---@param batches table
---@param device string?
---@param whole_size integer? of a global batch
local function place(batches, device, whole_size)
  for key, value in next, batches do
    if ddp.is_tensor(value) then
      value = device and value:to(device) or value
      if whole_size then
        value = operators._from_share(value, 1, whole_size)
      else
        operators.mark_own_rows(value)
      end
      batches[key] = value
    elseif type(value) == "table" then
      place(value, device, whole_size)
    end
  end
end

--- This rank's share of a global batch.
---@private
---@param indices ddp.Tensor of the global batch
---@param pass ddp.data.Pass
---@return any ...
function Loader:fetch(indices, pass)
  local offset, length = share.bounds(indices:size(1))
  local first = length > 0 and offset + 1 or 1
  local batches
  if self.dataset.get_batch then
    batches = { self.dataset:get_batch(indices:narrow(1, first, length), pass) }
  else
    local wanted = indices:narrow(1, first, math.max(length, 1)):tolist()
    batches = collate(self.dataset, { indices = wanted, is_empty = length == 0, fractional = self.fractional })
  end
  check:that("the first value of a batch", batches[1], batches[1], "a tensor or a table")
  place(batches, self.device, self.global_batch_size and indices:size(1))
  C.ddp_batch_set_latest(self.global_batch_size and indices:size(1) or C.DDP_OWN_BATCH)
  return unpack(batches)
end

--- The number of batches in an epoch, which is the same on every rank.
---@return integer
function Loader:size()
  return (self.drop_last and math.floor or math.ceil)(sample_count(self) / global_size(self))
end

---@return string
function Loader:__tostring()
  local size = self.batch_size and "batch_size = " .. self.batch_size
    or "global_batch_size = " .. self.global_batch_size
  return ("Loader(%d samples, %s, shuffle = %s, epochs_done = %d)"):format(
    sample_count(self),
    size,
    self.shuffle,
    self.epochs_done
  )
end

--- Starts the next epoch, or finishes the interrupted one after `load_state_dict`: `for x, y in loader:batches() do`.
---@return fun(): ...
function Loader:batches()
  if getmetatable(self) ~= Loader then
    errors.raise("batches is a method: call it with a colon, as in loader:batches()")
  elseif self.iterator then
    self.epochs_done, self.position = self.epochs_done + 1, 0
  end
  local count, step, position = sample_count(self), global_size(self), self.position
  local order = self.shuffle and operators._seeded_permutation(count, self.seed, self.epochs_done + 1)
    or ddp.arange(count, { device = "cpu" })
  local pass, fingerprint = { seed = self.seed, epoch = self.epochs_done + 1 }, fingerprint_of(self)

  ---@param start integer how many samples come before the batch
  ---@return integer? # nil if the epoch ends there
  local function length_at(start)
    local length = math.min(step, count - start)
    return length > 0 and not (self.drop_last and length < step) and length or nil
  end

  function pass.coming(ahead)
    local start = position + (ahead - 1) * step
    local length = length_at(start)
    return length and share.of(order:narrow(1, start + 1, length))
  end

  local function iterator()
    local length = length_at(position)
    position = length and position + length or count
    if self.iterator == iterator then
      self.position = position
      if not length then
        self.epochs_done, self.position, self.iterator = self.epochs_done + 1, 0, nil
      end
    end
    if length then
      if dist.world_size() > 1 then
        consistency.note(self, fingerprint, position)
      end
      return passes.during(pass, self.fetch, self, order:narrow(1, position - length + 1, length), pass)
    end
  end
  self.iterator = iterator
  return handle.keep(iterator)
end

---@param set table<string, boolean>
---@return table<string, boolean>
local function copy_of(set)
  local copy = {}
  for key, value in pairs(set) do
    copy[key] = value
  end
  return copy
end

--- Where the loader stands, as plain values. They are the same on every rank, but for `fractional`: which of a
--- sample's numbers this rank has seen a fraction in, if any.
---@return table<string, any>
function Loader:state_dict()
  return {
    epochs_done = self.epochs_done,
    position = self.position,
    samples = sample_count(self),
    seed = self.seed,
    shuffle = self.shuffle,
    fractional = next(self.fractional) and copy_of(self.fractional),
  }
end

--- Raises unless `state` is that of a loader of as many samples.
---@param state any
function Loader:check_state(state)
  local saved = checks("Loader:load_state_dict")
  saved:that("the state", state, type(state) == "table", "a table from state_dict")
  local count = sample_count(self)
  saved:that("the saved number of samples", state.samples, state.samples == count, count .. ", as in this data set")
  saved:that("position", state.position, saved:integer("position", state.position, 0) <= count, "at most " .. count)
  saved:integer("epochs_done", state.epochs_done, 0)
  saved:integer("seed", state.seed, 0)
  saved:boolean("shuffle", state.shuffle)
  saved:that("fractional", state.fractional, type(state.fractional or {}) == "table", "a table")
end

--- Takes the order and the position of a saved loader. The batch size and the number of ranks may differ from its.
---@param state table<string, any>
function Loader:load_state_dict(state)
  self:check_state(state)
  self.epochs_done, self.seed, self.shuffle = state.epochs_done, state.seed, state.shuffle
  self.position, self.iterator, self.fractional = state.position, nil, copy_of(state.fractional or {})
end

--- Loader(dataset, batch_size = 1, shuffle = false, global_batch_size?, seed = 0, drop_last = false, device?): cuts a
--- data set into batches, and gives each rank its share of each. Give `batch_size`, which is per rank, or
--- `global_batch_size`. A data set is any table with `size()` and `get(i)`.
---@param dataset ddp.data.Dataset|table
---@param ... any
---@return ddp.data.Loader
return function(dataset, ...)
  -- A data set may be a plain table with string keys, so it is kept apart from the keywords.
  local given
  if type(dataset) == "table" and select("#", ...) == 0 and not dataset.get and dataset.dataset then
    given = keywords("Loader", NAMES, dataset)
  else
    given = keywords("Loader", { unpack(NAMES, 2) }, ...)
    given.dataset = dataset
  end
  dataset = given.dataset
  local is_dataset = type(dataset) == "table" and type(dataset.size) == "function" and type(dataset.get) == "function"
  check:that("dataset", dataset, is_dataset, "a table with size() and get(i), such as data.TensorDataset(x, y)")
  if given.batch_size ~= nil and given.global_batch_size ~= nil then
    errors.raise("Loader: give either batch_size, which is per rank, or global_batch_size, not both")
  end
  local loader = setmetatable({
    dataset = dataset,
    shuffle = check:boolean("shuffle", given.shuffle, false),
    seed = check:integer("seed", given.seed, 0, 0),
    drop_last = check:boolean("drop_last", given.drop_last, false),
    device = given.device ~= nil and ddp.empty({ 0 }, { device = given.device }).device or nil,
    epochs_done = 0,
    position = 0,
    fractional = {},
  }, Loader)
  if given.global_batch_size ~= nil then
    loader.global_batch_size = check:integer("global_batch_size", given.global_batch_size, 1)
  else
    loader.batch_size = check:integer("batch_size", given.batch_size, 1, 1)
  end
  consistency.register(loader, sample_count(loader))
  return handle.keep(loader)
end
