--- Counts a tensor's finite values in bins, as NumPy does: a bin holds its left edge, and the last one both.
local lists = require("ddp.tensor.lists")

local LARGEST_DOUBLE, MOST_BINS = 1.7976931348623157e308, 2 ^ 20

---@class ddp.logging.Histogram
---@field min number
---@field max number
---@field num integer
---@field sum number
---@field sum_squares number
---@field limits number[] each bin's right edge
---@field counts integer[]

local histogram = {}

--- Edges a tenth apart, from 1e-12 to 1e20 on both sides of 0, and a last bin for all that lies beyond.
---@return number[]
local function exponential_edges()
  local positive, edge = {}, 1e-12
  while edge < 1e20 do
    positive[#positive + 1], edge = edge, edge * 1.1
  end
  positive[#positive + 1] = LARGEST_DOUBLE
  local edges = {}
  for position = #positive, 1, -1 do
    edges[#edges + 1] = -positive[position]
  end
  edges[#edges + 1] = 0
  for _, value in ipairs(positive) do
    edges[#edges + 1] = value
  end
  return edges
end
local TENSORFLOW_EDGES = exponential_edges()

--- How many equal bins suit `count` sorted values, by NumPy's names for the rules.
---@type table<string, fun(count: integer, sorted: any): number>
local RULES = {}

function RULES.sqrt(count)
  return math.sqrt(count)
end

function RULES.sturges(count)
  return math.log(count, 2) + 1
end

function RULES.auto(count, sorted)
  local quartile = math.floor((count - 1) / 4)
  local spread = sorted[count - 1 - quartile] - sorted[quartile]
  local by_spread = spread > 0 and (sorted[count - 1] - sorted[0]) / spread * count ^ (1 / 3) / 2 or math.huge
  local most = 2 * RULES.sqrt(count, sorted)
  return math.max(by_spread < most and by_spread or most, RULES.sturges(count, sorted))
end

---@param edges any
---@return boolean
local function is_rising(edges)
  if type(edges) ~= "table" or #edges < 2 then
    return false
  end
  for position = 1, #edges do
    local edge = edges[position]
    if type(edge) ~= "number" or edge ~= edge or (position > 1 and edge <= edges[position - 1]) then
      return false
    end
  end
  return true
end

--- Returns the `bins` argument as `compute` takes it, or raises.
---@param check ddp.Checks
---@param bins any
---@return string|integer|number[]
function histogram.checked_bins(check, bins)
  if type(bins) == "nil" or bins == "tensorflow" then
    return TENSORFLOW_EDGES
  end
  local is_count = type(bins) == "number" and bins % 1 == 0 and bins >= 1 and bins <= MOST_BINS
  local expected = '"tensorflow", "auto", "sturges", "sqrt", a count from 1 to %d, or a list of rising edges'
  return check:that("bins", bins, is_count or RULES[bins] or is_rising(bins), expected:format(MOST_BINS))
end

---@param bins any a count, or the name of a rule
---@param sorted any
---@param count integer
---@return number[]
local function equal_edges(bins, sorted, count)
  local low, high = sorted[0], sorted[count - 1]
  if RULES[bins] then
    bins = low == high and 1 or math.ceil(RULES[bins](count, sorted))
  end
  if low == high then
    low, high = low - 0.5, high + 0.5
  end
  local width = high - low < math.huge and (high - low) / bins or high / bins - low / bins
  local edges = {}
  for position = 1, bins do
    edges[position] = math.min(low + (position - 1) * width, high)
  end
  edges[bins + 1] = high
  return edges
end

---@param sorted any
---@param count integer
---@param edge number
---@param is_inclusive boolean
---@return integer
local function count_below(sorted, count, edge, is_inclusive)
  local low, high = 0, count
  while low < high do
    local middle = math.floor((low + high) / 2)
    if sorted[middle] < edge or (is_inclusive and sorted[middle] == edge) then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

--- Fills in the bins from the first to the last that holds a value, after an empty one that gives the left edge.
---@param result ddp.logging.Histogram
---@param sorted any
---@param edges number[]
---@param stride integer how many bins are merged into one
local function fill_bins(result, sorted, edges, stride)
  local left = 1
  local below, total =
    count_below(sorted, result.num, edges[1], false), count_below(sorted, result.num, edges[#edges], true)
  result.limits[1] = edges[1]
  while below < total do
    local right = math.min(left + stride, #edges)
    local inside = count_below(sorted, result.num, edges[right], right == #edges) - below
    local place = inside == 0 and #result.counts == 1 and 1 or #result.counts + 1
    result.limits[place], result.counts[place] = edges[right], inside
    left, below = right, below + inside
  end
end

---@param values ddp.Tensor
---@param bins any from `checked_bins`
---@param max_bins integer?
---@return ddp.logging.Histogram
function histogram.compute(values, bins, max_bins)
  values = values:detach():to_dense():reshape(-1):cpu():double()
  values = values[values:isfinite()]:sort()
  local count = values:numel()
  local result = { min = 0, max = 0, num = count, sum = 0, sum_squares = 0, limits = { 0 }, counts = { 0 } }
  if count > 0 then
    ---@type any
    local sorted = lists.numbers(values)
    result.min, result.max = sorted[0], sorted[count - 1]
    result.sum, result.sum_squares = values:sum():item(), values:dot(values):item()
    local edges = type(bins) == "table" and bins or equal_edges(bins, sorted, count)
    fill_bins(result, sorted, edges, max_bins and math.ceil((#edges - 1) / max_bins) or 1)
  end
  return result
end

return histogram
