--- Data sets that take some samples of another.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local datasets = require("ddp.data.datasets")
local digest = require("ddp.data.digest")
local fingerprint = require("ddp.data.fingerprint")
local generators = require("ddp.internal.generator")
local handle = require("ddp.internal.handle")
local operators = require("ddp.internal.operators")
local passes = require("ddp.data.passes")
local random = require("ddp.internal.random")

local C = require("ddp.internal.native").C

local subset = {}

--- The samples of another data set at some indices.
---@class ddp.data.Subset: ddp.data.Dataset
---@field dataset ddp.data.Dataset
---@field indices integer[]
local Subset = {}
Subset.__index = Subset

fingerprint.define(Subset, function(self)
  return fingerprint.of_parts(self, { self.dataset }, digest.tensor(0, datasets.index_tensor(self.indices)))
end)

--- The number of samples.
---@return integer
function Subset:size()
  return #self.indices
end

---@return string
function Subset:__tostring()
  return ("Subset(%d of %d samples)"):format(self:size(), self.dataset:size())
end

--- One sample.
---@param index integer
---@return any ...
function Subset:get(index)
  local original = self.indices[index] or checks("Subset"):that("index", index, false, "from 1 to " .. self:size())
  return datasets.get(self.dataset, original, passes.current())
end

---@param self ddp.data.Subset
---@param indices ddp.Tensor
---@return ddp.Tensor
local function original_indices(self, indices)
  local list = indices:tolist()
  for position, index in ipairs(list) do
    list[position] = self.indices[index]
  end
  return datasets.index_tensor(list)
end

--- A subset has it if its data set does.
---@param self ddp.data.Subset
---@param indices ddp.Tensor
---@param pass ddp.data.Pass?
---@return any ...
local function get_batch(self, indices, pass)
  if pass and not pass[self] then
    local function coming(ahead)
      local next_indices = pass.coming(ahead)
      return next_indices and original_indices(self, next_indices)
    end
    pass[self] = setmetatable({ coming = coming }, { __index = pass })
  end
  return self.dataset:get_batch(original_indices(self, indices), pass and pass[self])
end

datasets.declare_samplewise(get_batch, function(self)
  return datasets.is_samplewise(self.dataset)
end)

--- The index that a sample has in the data set that it comes from. Draws go by it, so that two subsets share none.
---@param dataset ddp.data.Dataset
---@param index integer
---@return integer
function subset.original_index(dataset, index)
  while getmetatable(dataset) == Subset do
    local part = dataset --[[@as any]]
    dataset, index = part.dataset, part.indices[index]
  end
  return index
end

--- The samples of a data set at some indices, in their order.
---@param dataset ddp.data.Dataset|table
---@param indices integer[]|ddp.Tensor
---@return ddp.data.Subset
function subset.Subset(dataset, indices)
  local check = checks("Subset")
  return handle.keep(setmetatable({
    dataset = dataset,
    indices = datasets.checked_indices(check, "indices", indices, datasets.checked_size(check, "dataset", dataset)),
    get_batch = dataset.get_batch and get_batch,
  }, Subset))
end

--- Fractions are rounded down, and the samples that remain go to the first subsets, one each.
---@param check ddp.Checks
---@param lengths any
---@param count integer
---@return integer[]
local function sizes_of(check, lengths, count)
  check:that("lengths", lengths, type(lengths) == "table" and #lengths > 0, "a list of numbers")
  local total, are_whole = 0, true
  for _, length in ipairs(lengths) do
    total, are_whole = total + check:number("each of lengths", length, 0, math.huge), are_whole and length % 1 == 0
  end
  if are_whole and total == count then
    return lengths
  end
  local expected = ("sizes that add up to the data set's %d, or fractions that add up to 1"):format(count)
  check:that("lengths", lengths, math.abs(total - 1) < 1e-9, expected)
  local sizes, left = {}, count
  for position, fraction in ipairs(lengths) do
    sizes[position] = math.floor(fraction * count)
    left = left - sizes[position]
  end
  for extra = 0, left - 1 do
    sizes[extra % #sizes + 1] = sizes[extra % #sizes + 1] + 1
  end
  return sizes
end

--- random_split(dataset, lengths, seed?, generator?): subsets of these sizes or fractions that share no sample, the
--- same on every rank. Without a seed or a generator they follow ddp.manual_seed.
---@param dataset ddp.data.Dataset|table
---@param lengths number[]
---@param ... any
---@return ddp.data.Subset ...
function subset.random_split(dataset, lengths, ...)
  local check, seed, generator = checks("random_split"), arguments.parse("random_split", { "seed", "generator" }, ...)
  check:that("seed", seed, seed == nil or generator == nil, "nil if a generator is given")
  if generators.is_generator(seed) or generators.checked(check, generator) then
    seed = random.seed_from(generator or seed)
  end
  local count = datasets.checked_size(check, "dataset", dataset)
  local sizes = sizes_of(check, lengths, count)
  seed = seed == nil and C.ddp_random_shared_seed() or check:integer("seed", seed, 0)
  local order, subsets, start = operators._seeded_permutation(count, tonumber(seed), 0), {}, 1
  for position, size in ipairs(sizes) do
    subsets[position], start = subset.Subset(dataset, order:narrow(1, start, size)), start + size
  end
  return unpack(subsets)
end

return subset
