local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local generators = require("ddp.internal.generator")
local handle = require("ddp.internal.handle")
local lists = require("ddp.tensor.lists")
local random = require("ddp.internal.random")

--- Draws a loader's samples in proportion to their weights.
---@class ddp.data.WeightedRandomSampler
---@field weights ddp.Tensor float64, on the CPU
---@field num_samples integer
---@field replacement boolean
---@field generator ddp.Generator?
---@field seed integer? drawn from the generator
---@field private dataset_size integer which a loader checks
local Sampler = {}
Sampler.__index = Sampler

local check = checks("WeightedRandomSampler")

--- The number of samples in an epoch.
---@return integer
function Sampler:size()
  return self.num_samples
end

---@return string
function Sampler:__tostring()
  return ("WeightedRandomSampler(%d draws from %d samples)"):format(self.num_samples, #self.weights)
end

--- An iterator over the indices of one epoch. In a loader they depend on the epoch alone, and on its seed or this
--- sampler's generator.
---@param epoch integer?
---@return fun(): integer?
function Sampler:iterate(epoch)
  local generator = self.seed and epoch and ddp.Generator():manual_seed(self.seed + epoch) or self.generator
  local drawn, position = self.weights:multinomial(self.num_samples, self.replacement, generator):tolist(), 0
  return function()
    position = position + 1
    return drawn[position]
  end
end

--- WeightedRandomSampler(weights, num_samples = #weights, replacement = true, generator?): a loader's `sampler` that
--- draws each sample in proportion to its weight.
---@param weights number[]|ddp.Tensor one for each sample
---@param ... any
---@return ddp.data.WeightedRandomSampler
return function(weights, ...)
  local count, replacement, generator =
    arguments.parse("WeightedRandomSampler", { "num_samples", "replacement", "generator" }, ...)
  local expected = "a list or a tensor of one number for each sample"
  check:that("weights", weights, ddp.is_tensor(weights) or type(weights) == "table" and #weights > 0, expected)
  local own = lists.whole(ddp.tensor(weights, "float64", "cpu"), "WeightedRandomSampler")
  check:that("weights", weights, own:dim() == 1, expected)
  count, replacement = check:integer("num_samples", count, 1, #own), check:boolean("replacement", replacement, true)
  local positive = own:gt(0):sum():item()
  if not own:isfinite():logical_and(own:ge(0)):all():item() then
    errors.raise("WeightedRandomSampler: a weight is negative, infinite or NaN")
  elseif positive < (replacement and 1 or count) then
    local message = "WeightedRandomSampler: cannot draw %d samples%s, as %d weights are above 0"
    errors.raise(message, count, replacement and "" or " without replacement", positive)
  end
  local sampler = { weights = own, num_samples = count, replacement = replacement, dataset_size = #own }
  sampler.generator = generators.checked(check, generator)
  sampler.seed = generator and random.seed_from(generator)
  return handle.keep(setmetatable(sampler, Sampler))
end
