--- Cuts a data set into batches, and gives each rank its share of each.
---
--- The order depends on the seed and the epoch alone, and the position counts samples, so neither depends on the
--- number of ranks. The script's random streams are not touched. A loader with a `batch_size` sends nothing.
local checks = require("ddp.internal.checks")
local consistency = require("ddp.data.consistency")
local datasets = require("ddp.data.datasets")
local ddp = require("ddp")
local digest = require("ddp.data.digest")
local errors = require("ddp.internal.errors")
local fingerprint = require("ddp.data.fingerprint")
local generators = require("ddp.internal.generator")
local global_batch = require("ddp.data.global_batch")
local handle = require("ddp.internal.handle")
local keywords = require("ddp.internal.keywords")
local loading = require("ddp.data.loading")
local operators = require("ddp.internal.operators")
local order = require("ddp.data.order")
local passes = require("ddp.data.passes")
local random = require("ddp.internal.random")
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
---@field collate_fn function?
---@field sampler any
---@field batch_sampler any
---@field epochs_done integer an epoch that was broken out of counts once the next one starts
---@field position integer how many samples of the epoch in progress were handed out, over all ranks
---@field stores_order boolean? whether a loaded state had a stored order, which it keeps however large
---@field private iterator function? the one that the position follows
---@field private findings ddp.data.Findings
local Loader = {}
Loader.__index = Loader

local NAMES = {
  "dataset",
  "batch_size",
  "shuffle",
  "global_batch_size",
  "seed",
  "drop_last",
  "device",
  "collate_fn",
  "sampler",
  "batch_sampler",
  "generator",
}

--- The options that each of these leaves no room for.
local EXCLUDES = {
  { "batch_sampler", { "batch_size", "global_batch_size", "shuffle", "sampler", "drop_last" } },
  { "sampler", { "shuffle" } },
  { "generator", { "seed" } },
}

local check = checks("Loader")

---@param loader ddp.data.Loader
---@return integer? # nil for a stream
local function sample_count(loader)
  return not datasets.is_stream(loader.dataset) and datasets.checked_size(check, "dataset", loader.dataset) or nil
end

---@param loader ddp.data.Loader
---@return integer? # nil with a batch_sampler
local function global_size(loader)
  return loader.global_batch_size or loader.batch_size and loader.batch_size * C.ddp_job_size()
end

--- Leaves the order of a batch for the next step to compare.
---@param run ddp.data.Run
---@param batch ddp.data.Batch
local function note_order(run, batch)
  local loader, pass = run.loader, run.pass
  if batch.digest or (batch.samples and not run.has_begun) then
    local hash = batch.digest or fingerprint.of_value(batch.samples)
    run.noted = {
      digest = hash,
      summary = ("%s hash to %08x"):format(batch.digest and "the sampler's indices" or "the stream's samples", hash),
      advice = "The loader gives each rank its share, so give all ranks the same sampler or stream.",
    }
  elseif loader.shuffle and not run.noted then
    local summary = ("shuffled for epoch %d with seed %d"):format(pass.epoch, pass.seed)
    local advice = "Use one seed on all ranks. Each call of batches() starts an epoch, so for work on one rank alone, "
      .. "make another loader."
    run.noted = { digest = digest.text(0, summary), summary = summary, advice = advice }
  end
  run.noted = run.noted or { digest = 0, summary = "no shuffling" }
  consistency.note(loader, run.noted, batch.start + batch.length)
end

---@param tensor ddp.Tensor
---@param device string?
---@param has_peers boolean
---@return ddp.Tensor
local function own_rows(tensor, device, has_peers)
  tensor = device and tensor:to(device) or tensor
  if has_peers then
    operators.mark_own_rows(tensor)
  end
  return tensor
end

---@param run ddp.data.Run
---@param batch ddp.data.Batch
---@return any[] # the values that the loader yields
local function fetch(run, batch)
  local loader, has_peers = run.loader, C.ddp_job_size() > 1
  if has_peers and not loader.batch_size then
    return global_batch.load(run, batch)
  elseif has_peers then
    note_order(run, batch)
  end
  local collectives = C.ddp_batch_collectives()
  local values = passes.run(run.pass, loading.part, run, batch, share.bounds(batch.length))
  if C.ddp_batch_collectives() ~= collectives and not run.is_stream and fingerprint.of(loader.dataset).holds_split then
    errors.raise(
      "Loader: the data set reads a split tensor, which ranks cannot do at different rows; give it dist.cat(x), or "
        .. "give the loader a global_batch_size"
    )
  end
  C.ddp_batch_set_latest(C.DDP_OWN_BATCH)
  return (has_peers or loader.device) and loading.map(values, own_rows, loader.device, has_peers) or values
end

--- The number of batches in an epoch, which is the same on every rank.
---@return integer
function Loader:size()
  local source = self.batch_sampler or self.sampler or datasets.is_stream(self.dataset) and self.dataset
  local count = not source and sample_count(self) or order.length_of(source)
  if not count then
    errors.raise(
      "Loader:size: the %s has no size(), so the length of an epoch is unknown; batches(limit) can set one",
      datasets.is_stream(self.dataset) and "stream" or "sampler"
    )
  end
  return (self.drop_last and math.floor or math.ceil)(count / (global_size(self) or 1))
end

---@return string
function Loader:__tostring()
  local size = self.batch_size and "batch_size = " .. self.batch_size
    or self.global_batch_size and "global_batch_size = " .. self.global_batch_size
    or "a batch_sampler"
  local samples = datasets.is_stream(self.dataset) and "a stream" or sample_count(self) .. " samples"
  return ("Loader(%s, %s, shuffle = %s, epochs_done = %d)"):format(samples, size, self.shuffle, self.epochs_done)
end

--- Starts the next epoch, or finishes the interrupted one after `load_state_dict`: `for x, y in loader:batches() do`.
---@param limit integer? the epoch ends after so many batches, counting those before an interruption
---@return fun(): ...
function Loader:batches(limit)
  if getmetatable(self) ~= Loader then
    errors.raise("batches is a method: call it with a colon, as in loader:batches()")
  end
  limit = limit == nil and math.huge or checks("Loader:batches"):integer("limit", limit, 0)
  if self.iterator then
    self.epochs_done, self.position, self.iterator = self.epochs_done + 1, 0, nil
  end
  local pass = { seed = self.seed, epoch = self.epochs_done + 1 }
  local run = { loader = self, pass = pass, count = sample_count(self), site = errors.call_site() }
  run.findings, run.is_stream = self.findings, run.count == nil
  local remaining = order.new(self, pass, { step = global_size(self), count = run.count, limit = limit })
  local must_agree_on_end = not self.batch_size and (run.is_stream or self.sampler or self.batch_sampler)

  function pass.coming(ahead)
    local batch = remaining:peek(ahead)
    local is_whole = batch and C.ddp_job_size() > 1 and not self.batch_size and global_batch.loads_whole(run, batch)
    return batch and (is_whole and batch.indices or share.of(batch.indices))
  end

  local function iterator()
    local batch = remaining:take()
    if batch then
      self.position = self.iterator == iterator and batch.start + batch.length or self.position
      local values = fetch(run, batch)
      run.has_begun = true
      return unpack(values, 1, table.maxn(values))
    elseif self.iterator == iterator then
      local position = self.position
      self.epochs_done, self.position, self.iterator = self.epochs_done + 1, 0, nil
      if must_agree_on_end and C.ddp_job_size() > 1 then
        global_batch.finish(run, position)
      end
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

--- Where the loader stands, as plain values. They are the same on every rank, but for `fractional` with a
--- `batch_size`: which of a sample's numbers this rank has seen a fraction in, if any.
---@return table<string, any>
function Loader:state_dict()
  return {
    epochs_done = self.epochs_done,
    position = self.position,
    samples = sample_count(self),
    seed = self.seed,
    shuffle = self.shuffle,
    computed_order = order.is_computed(self, sample_count(self)) or nil,
    fractional = next(self.findings.fractional) and copy_of(self.findings.fractional),
  }
end

--- Raises unless `state` is that of a loader of as many samples.
---@param state any
function Loader:check_state(state)
  local saved = checks("Loader:load_state_dict")
  saved:that("the state", state, type(state) == "table", "a table from state_dict")
  local count = sample_count(self)
  local expected = count and count .. ", as in this data set" or "nil, as for a stream"
  saved:that("the saved number of samples", state.samples, state.samples == count, expected)
  saved:integer("position", state.position, 0)
  if count and not (self.sampler or self.batch_sampler) then
    saved:that("position", state.position, state.position <= count, "at most " .. count)
  end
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
  self.stores_order = not state.computed_order
  self.position, self.iterator, self.findings.fractional = state.position, nil, copy_of(state.fractional or {})
end

---@param given table<string, any>
local function check_combination(given)
  if given.batch_size ~= nil and given.global_batch_size ~= nil then
    errors.raise("Loader: give either batch_size, which is per rank, or global_batch_size, not both")
  end
  for _, rule in ipairs(EXCLUDES) do
    for _, name in ipairs(given[rule[1]] and rule[2] or {}) do
      if given[name] then
        errors.raise("Loader: a %s decides the order, so %s cannot be given with it", rule[1], name)
      end
    end
  end
  for _, name in ipairs(datasets.is_stream(given.dataset) and { "shuffle", "sampler", "batch_sampler" } or {}) do
    if given[name] then
      errors.raise("Loader: a stream has no indices, so %s cannot be given; choose the order inside iterate()", name)
    end
  end
end

--- Loader(dataset, batch_size = 1, shuffle = false, global_batch_size?, seed = 0, drop_last = false, device?,
--- collate_fn?, sampler?, batch_sampler?, generator?): cuts a data set into batches. With `global_batch_size` they are
--- one process's on any number of ranks; with `batch_size`, each rank gets so many samples of its own. A data set is
--- any table with `size()` and `get(i)` or `get_batch(indices)`, or with `iterate()`.
---@param dataset ddp.data.Dataset|table
---@param ... any
---@return ddp.data.Loader
return function(dataset, ...)
  -- A data set may be a plain table with string keys, so it is kept apart from the keywords.
  local given
  local is_dataset = datasets.is_indexed(dataset) or datasets.is_stream(dataset)
  if type(dataset) == "table" and select("#", ...) == 0 and not is_dataset and dataset.dataset then
    given = keywords("Loader", NAMES, dataset)
  else
    given = keywords("Loader", { unpack(NAMES, 2) }, ...)
    given.dataset = dataset
  end
  check_combination(given)
  given.seed = generators.checked(check, given.generator) and random.seed_from(given.generator) or given.seed
  local loader = setmetatable({
    dataset = given.dataset,
    shuffle = check:boolean("shuffle", given.shuffle, false),
    seed = check:integer("seed", given.seed, 0, 0),
    drop_last = check:boolean("drop_last", given.drop_last, false),
    device = given.device ~= nil and ddp.empty({ 0 }, { device = given.device }).device or nil,
    collate_fn = given.collate_fn ~= nil and check:callable("collate_fn", given.collate_fn) or nil,
    sampler = order.checked_sampler("sampler", given.sampler),
    batch_sampler = order.checked_sampler("batch_sampler", given.batch_sampler),
    epochs_done = 0,
    position = 0,
    findings = { fractional = {} },
  }, Loader)
  if given.global_batch_size ~= nil then
    loader.global_batch_size = check:integer("global_batch_size", given.global_batch_size, 1)
  elseif not loader.batch_sampler then
    loader.batch_size = check:integer("batch_size", given.batch_size, 1, 1)
  end
  consistency.register(loader, sample_count(loader) or 0)
  return handle.keep(loader)
end
