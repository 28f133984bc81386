--- Stacks the samples of a data set that gives them one at a time.
---
--- Tensors are stacked. Numbers and lists of numbers become a tensor: int64 until that part of a sample has held a
--- fraction, and float32 from then on. Booleans become a bool tensor and strings a list. Any other table is stacked
--- field by field.
local ddp = require("ddp")
local errors = require("ddp.internal.errors")

---@param value any
---@return boolean
local function is_numeric(value)
  return type(value) == "number" or (type(value) == "table" and is_numeric(value[1]) and is_numeric(value[#value]))
end

---@param value number|table
---@return boolean
local function is_whole(value)
  if type(value) ~= "table" then
    return type(value) == "number" and value % 1 == 0 and math.abs(value) <= 2 ^ 53
  end
  for _, item in ipairs(value) do
    if not is_whole(item) then
      return false
    end
  end
  return true
end

--- What must be the same in every sample, in words.
---@param value any
---@return string
local function form_of(value)
  if ddp.is_tensor(value) then
    return ("%s {%s}"):format(value.dtype, table.concat(value.shape, ", "))
  elseif type(value) ~= "table" then
    return value == nil and "nil" or "a " .. type(value)
  end
  local names = {}
  for key in next, value do
    names[#names + 1] = type(key) ~= "number" and tostring(key) or nil
  end
  table.sort(names)
  return #names > 0 and "a table of " .. table.concat(names, ", ") or "a list of " .. #value
end

---@class ddp.data.Collation
---@field indices integer[] of the samples, for messages
---@field fractional table<string, boolean> the parts of a sample that have held a fraction

--- Stacks one part of each sample.
---@param job ddp.data.Collation
---@param values any[]
---@param part string
---@return any
local function stack(job, values, part)
  local first, form = values[1], form_of(values[1])
  for position = 2, #job.indices do
    if form_of(values[position]) ~= form then
      local message = "Loader: cannot stack %s: it is %s in sample %d, but %s in sample %d"
      errors.raise(message, part, form, job.indices[1], form_of(values[position]), job.indices[position])
    end
  end

  local batch
  if ddp.is_tensor(first) then
    batch = ddp.stack(values, 1)
  elseif is_numeric(first) then
    job.fractional[part] = job.fractional[part] or not is_whole(values) or nil
    batch = ddp.tensor(values, { dtype = not job.fractional[part] and "int64" or nil })
  elseif type(first) == "boolean" then
    batch = ddp.tensor(values, { dtype = "bool" })
  elseif type(first) == "string" then
    return values
  elseif type(first) == "table" then
    local fields = {}
    for key in pairs(first) do
      local column = {}
      for position, value in ipairs(values) do
        column[position] = value[key]
      end
      fields[key] = stack(job, column, ("%s[%s]"):format(part, errors.describe(key)))
    end
    return fields
  else
    errors.raise("Loader: %s of sample %d is %s, which cannot be stacked", part, job.indices[1], form)
  end
  return batch
end

--- Returns a batch for each value that `dataset:get` returns.
---@param samples any[][]
---@param job ddp.data.Collation
---@return any[]
return function(samples, job)
  local width = 1
  for _, sample in ipairs(samples) do
    width = math.max(width, table.maxn(sample))
  end
  local batches = {}
  for column = 1, width do
    local values = {}
    for position, sample in ipairs(samples) do
      values[position] = sample[column]
    end
    batches[column] = stack(job, values, "value " .. column)
  end
  return batches
end
