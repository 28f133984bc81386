--- What counts as a data set, and how one sample is taken from it.
local ddp = require("ddp")

local datasets = {}

---@param value any
---@param name string
---@return boolean
local function has_method(value, name)
  return type(value) == "table" and type(value[name]) == "function"
end

--- Whether its samples have indices.
---@param value any
---@return boolean
function datasets.is_indexed(value)
  return has_method(value, "size") and (has_method(value, "get") or has_method(value, "get_batch"))
end

---@param value any
---@return boolean
function datasets.is_stream(value)
  return has_method(value, "iterate") and not datasets.is_indexed(value)
end

--- The library's `get_batch` functions, each with whether it treats the samples of a data set alone.
---@type table<function, fun(dataset: any): boolean>
local vouched = {}

---@return boolean
local function always()
  return true
end

--- By function and not by class, since a user's data set may inherit from one of the library's.
---@param get_batch function
---@param test (fun(dataset: any): boolean)?
function datasets.declare_samplewise(get_batch, test)
  vouched[get_batch] = test or always
end

--- Whether each row that `get_batch` returns is known to depend on its own index alone.
---@param dataset ddp.data.Dataset
---@return boolean
function datasets.is_samplewise(dataset)
  local test = vouched[dataset.get_batch]
  return dataset.is_samplewise == true or test ~= nil and test(dataset)
end

---@param check ddp.Checks
---@param name string
---@param value any
---@return integer size
function datasets.checked_size(check, name, value)
  local expected = "a table with size() and get(i), such as data.TensorDataset(x, y)"
  if type(value) == "table" and rawget(value, 1) ~= nil and not getmetatable(value) then
    expected = expected .. " or { size = function() return #list end, get = function(_, i) return list[i] end }"
  end
  check:that(name, value, datasets.is_indexed(value), expected)
  return check:integer("the data set's size()", value:size(), 0)
end

---@param check ddp.Checks
---@param index any a number, or a tensor of one
---@param count integer
---@return integer
function datasets.checked_index(check, index, count)
  index = ddp.is_tensor(index) and index:numel() == 1 and index:item() or index
  if not (type(index) == "number" and index % 1 == 0 and index >= 1 and index <= count) then
    check:that("the index", index, false, "a whole number from 1 to " .. count)
  end
  return index
end

--- Indices as a list of their own, once they are known to lie from 1 to `count`.
---@param check ddp.Checks
---@param name string
---@param indices any a list or a tensor
---@param count integer
---@return integer[]
function datasets.checked_indices(check, name, indices, count)
  local is_tensor = ddp.is_tensor(indices)
  local is_list = type(indices) == "table" and (#indices > 0 or next(indices) == nil)
  check:that(name, indices, is_list or is_tensor and indices:dim() == 1, "a list of indices, or a tensor of them")
  local given, list = is_tensor and indices:tolist() or indices, {}
  check:that(name, indices, rawget(given, 0) == nil, "a list that starts at position 1")
  for position = 1, math.max(#given, table.maxn(given)) do
    local index = given[position]
    index = ddp.is_tensor(index) and index:numel() == 1 and index:item() or index
    if not (type(index) == "number" and index % 1 == 0 and index >= 1 and index <= count) then
      check:that("each of " .. name, index, false, "a whole number from 1 to " .. count)
    end
    list[position] = index
  end
  return list
end

---@param list integer[]
---@return ddp.Tensor
function datasets.index_tensor(list)
  return ddp.tensor(list, "int64", "cpu")
end

---@param batch any
---@return any
local function only_row(batch)
  if ddp.is_tensor(batch) then
    return batch:select(1, 1)
  elseif type(batch) ~= "table" then
    return batch
  elseif #batch == 1 and type(batch[1]) ~= "table" and not ddp.is_tensor(batch[1]) then
    return batch[1]
  end
  local row = {}
  for key, field in next, batch do
    row[key] = only_row(field)
  end
  return row
end

--- One sample, also of a data set that has only `get_batch`.
---@param dataset ddp.data.Dataset
---@param index integer
---@param pass ddp.data.Pass?
---@return any ...
function datasets.get(dataset, index, pass)
  if dataset.get then
    return dataset:get(index)
  end
  local values = { dataset:get_batch(datasets.index_tensor({ index }), pass) }
  for position, batch in next, values do
    values[position] = only_row(batch)
  end
  return unpack(values, 1, table.maxn(values))
end

return datasets
