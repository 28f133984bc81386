--- What ranks compare of a data set, without loading a sample.
---
--- The library's data sets tell their *contents*. Of a user's, only the *surroundings* can be seen: the values that
--- its fields and functions reach. Those may rightly differ between ranks, as a cache or a log does, so a difference
--- only says that samples must be compared.
local digest = require("ddp.data.digest")
local errors = require("ddp.internal.errors")
local generators = require("ddp.internal.generator")
local handle = require("ddp.internal.handle")
local jit_util = require("jit.util")

local fingerprint = {}

--- These bound the time that a fingerprint takes.
local MOST_VALUES, MOST_ENTRIES, MOST_ELEMENTS = 20000, 1000, 2 ^ 27

local RANK_NAMES = { rank = true, local_rank = true, getenv = true }

---@class ddp.data.Fingerprint
---@field digest integer of the contents
---@field summary string for the message
---@field advice string? what to do if ranks differ in it
---@field surroundings integer?
---@field is_opaque boolean? whether some of it is a user's data set
---@field may_ask_rank boolean?
---@field holds_split boolean? whether loading a sample may be a collective
---@field keeps_state boolean? whether its samples depend on the earlier ones, as through a generator
---@field may_keep_state boolean? whether some of it is a user's, which does not promise otherwise

--- By the metatable of each of the library's data sets.
---@type table<table, fun(dataset: any): ddp.data.Fingerprint>
local describers = {}

---@type table<table, ddp.data.Fingerprint>
local known = setmetatable({}, { __mode = "k" })

---@param class table the metatable of a data set of the library's
---@param describe fun(dataset: any): ddp.data.Fingerprint
function fingerprint.define(class, describe)
  describers[class] = describe
end

--- The fingerprint of a data set whose samples are the rows of some tensors.
---@param dataset ddp.data.Dataset
---@param tensors ddp.Tensor[]
---@return ddp.data.Fingerprint
function fingerprint.of_rows(dataset, tensors)
  local contents = 0
  for _, tensor in ipairs(tensors) do
    contents = digest.tensor(contents, tensor, MOST_ELEMENTS)
  end
  return { digest = contents, summary = tostring(dataset) }
end

--- The fingerprint of a data set that passes on the samples of others.
---@param dataset ddp.data.Dataset
---@param parts ddp.data.Dataset[]
---@param contents integer of which samples it takes
---@return ddp.data.Fingerprint
function fingerprint.of_parts(dataset, parts, contents)
  local whole = { digest = contents, surroundings = 0, summary = tostring(dataset) }
  for _, part in ipairs(parts) do
    local found = fingerprint.of(part)
    whole.digest = digest.number(whole.digest, found.digest)
    whole.surroundings = digest.number(whole.surroundings, found.surroundings or 0)
    for _, name in ipairs({ "is_opaque", "may_ask_rank", "holds_split", "keeps_state", "may_keep_state", "advice" }) do
      whole[name] = whole[name] or found[name]
    end
  end
  return whole
end

--- A breadth-first visit of the values that some others reach.
---@class ddp.data.Walk
---@field queue any[]
---@field seen table<any, boolean>
---@field digest integer
---@field elements_left number
---@field may_ask_rank boolean?
---@field holds_split boolean?
---@field keeps_state boolean?

---@param walk ddp.data.Walk
---@param value any
local function enqueue(walk, value)
  local is_reference = type(value) == "table" or type(value) == "function"
  if type(value) ~= "nil" and #walk.queue < MOST_VALUES and not (is_reference and walk.seen[value]) then
    walk.queue[#walk.queue + 1] = value
    if is_reference then
      walk.seen[value] = true
    end
  end
end

---@param walk ddp.data.Walk
---@param source table
local function visit_table(walk, source)
  local count = 0
  for _ in next, source do
    count = count + 1
    if count > MOST_ENTRIES then
      break
    end
  end
  walk.digest = digest.number(digest.number(walk.digest, count), #source)
  if count <= MOST_ENTRIES then
    for key, value in pairs(source) do
      if type(key) == "string" or type(key) == "number" then
        walk.digest = digest.text(walk.digest, tostring(key))
        enqueue(walk, value)
      end
    end
  else
    for index = #source, 1, -math.ceil(#source / MOST_ENTRIES + 0.5) do
      enqueue(walk, rawget(source, index))
    end
  end
  enqueue(walk, getmetatable(source))
end

---@param walk ddp.data.Walk
---@param fn function
local function visit_function(walk, fn)
  local info = debug.getinfo(fn, "Su")
  if info.what == "C" or errors.is_library(info.source) then
    walk.may_ask_rank = walk.may_ask_rank or fn == require("ddp.dist").rank
    return
  end
  for position = 1, info.nups do
    enqueue(walk, (select(2, debug.getupvalue(fn, position))))
  end
  -- The names of the globals and fields that a function uses are among its constants.
  for position = 1, jit_util.funcinfo(fn).gcconsts or 0 do
    local name = jit_util.funck(fn, -position)
    if type(name) == "string" then
      walk.may_ask_rank = walk.may_ask_rank or RANK_NAMES[name]
      enqueue(walk, rawget(getfenv(fn), name))
    end
  end
end

---@param walk ddp.data.Walk
---@param tensor ddp.Tensor
local function visit_tensor(walk, tensor)
  if tensor.impl == nil or tensor.is_sparse then
    return
  elseif tensor.split_dim then
    walk.holds_split = true
  elseif walk.elements_left > 0 then
    walk.digest = digest.tensor(walk.digest, tensor, MOST_ELEMENTS / 4)
    walk.elements_left = walk.elements_left - math.min(tensor:numel(), MOST_ELEMENTS / 4)
  end
end

---@param roots any[]
---@return ddp.data.Walk
local function walk_from(roots)
  local walk = { queue = {}, seen = {}, digest = 0, elements_left = MOST_ELEMENTS }
  for name, module in next, package.loaded do
    if name == "_G" or name == "package" or name == "ddp" or tostring(name):find("^ddp%.") then
      walk.seen[module] = type(module) == "table"
    end
  end
  for position = 1, table.maxn(roots) do
    enqueue(walk, roots[position])
  end
  for _, value in ipairs(walk.queue) do
    if type(value) == "number" then
      walk.digest = digest.number(walk.digest, value)
    elseif type(value) == "string" or type(value) == "boolean" then
      walk.digest = digest.text(walk.digest, tostring(value))
    elseif handle.is_tensor(value) then
      visit_tensor(walk, value)
    elseif type(value) == "function" then
      visit_function(walk, value)
    elseif type(value) == "table" and describers[getmetatable(value)] then
      local found = fingerprint.of(value)
      walk.digest = digest.number(digest.number(walk.digest, found.digest), found.surroundings or 0)
      for _, name in ipairs({ "may_ask_rank", "holds_split", "keeps_state" }) do
        walk[name] = walk[name] or found[name]
      end
    elseif type(value) == "table" then
      walk.keeps_state = walk.keeps_state or generators.is_generator(value) or rawget(value, "is_samplewise") == false
      visit_table(walk, value)
    end
  end
  return walk
end

--- A digest of a sample or a batch.
---@param value any
---@return integer
function fingerprint.of_value(value)
  return walk_from({ value }).digest
end

--- Extends a fingerprint by a user's function through which the samples pass.
---@param found ddp.data.Fingerprint
---@param fn function
---@return ddp.data.Fingerprint
function fingerprint.with_function(found, fn)
  local walk = walk_from({ fn })
  found.surroundings, found.is_opaque, found.may_keep_state = walk.digest, true, true
  found.may_ask_rank, found.holds_split, found.keeps_state = walk.may_ask_rank, walk.holds_split, walk.keeps_state
  return found
end

--- It is taken once, before a first sample can have filled a cache.
---@param dataset ddp.data.Dataset
---@return ddp.data.Fingerprint
function fingerprint.of(dataset)
  local describe = describers[getmetatable(dataset)]
  if describe and not known[dataset] then
    known[dataset] = { digest = 0, summary = "" } -- For a part that reaches the whole again.
    known[dataset] = describe(dataset)
  elseif not known[dataset] then
    local walk = walk_from({ dataset, dataset.get, dataset.get_batch })
    known[dataset] = {
      digest = 0,
      summary = dataset.size and ("a data set of %s samples"):format(dataset:size()) or "a stream",
      surroundings = walk.digest,
      is_opaque = true,
      may_ask_rank = walk.may_ask_rank,
      holds_split = walk.holds_split,
      keeps_state = dataset.is_samplewise == false or walk.keeps_state and not dataset.is_samplewise,
      may_keep_state = not dataset.is_samplewise,
    }
  end
  return known[dataset]
end

--- After ranks were found to differ, since a user at a prompt may repair that.
function fingerprint.forget_all()
  known = setmetatable({}, { __mode = "k" })
end

return fingerprint
