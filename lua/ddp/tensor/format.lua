--- How tensors print: aligned, with the middle of a large one left out.

local ffi = require("ffi")
local lists = require("ddp.tensor.lists")

local MOST_IN_FULL = 1000
local EDGE = 3
local LINE_WIDTH = 100
local GAP = "..."

--- The value of a scalar; or its digits, if it is an integer that a Lua number may not hold.
---@param scalar ddp.Tensor
---@return any
local function exact_value(scalar)
  local value = (scalar.dtype == "int64" and scalar:double() or scalar):item()
  if scalar.dtype ~= "int64" or math.abs(value) < 2 ^ 53 then
    return value
  end
  local high, low = scalar:floor_divide(2 ^ 32):item(), scalar:remainder(2 ^ 32):item()
  return (tostring(ffi.cast("int64_t", high) * 2 ^ 32 + low):gsub("LL$", ""))
end

--- Nested lists of the values to show, with GAP where some are left out.
---@param tensor ddp.Tensor
---@param is_cut boolean
---@param shown any[] collects every value
---@return any
local function excerpt(tensor, is_cut, shown)
  if tensor:dim() == 0 then
    shown[#shown + 1] = exact_value(tensor)
    return shown[#shown]
  end
  local size, list = tensor:size(1), {}
  local has_gap = is_cut and size > 2 * EDGE
  for slot = 1, has_gap and 2 * EDGE + 1 or size do
    if has_gap and slot == EDGE + 1 then
      list[slot] = GAP
    else
      list[slot] = excerpt(tensor:select(1, has_gap and slot > EDGE and slot - 2 * EDGE - 2 or slot), is_cut, shown)
    end
  end
  return list
end

--- One notation for all values, so that their columns line up.
---@param shown any[]
---@param is_real boolean
---@return fun(value: any): string
local function notation_for(shown, is_real)
  local largest, smallest, all_whole = 0, math.huge, true
  for _, value in ipairs(shown) do
    if is_real and value ~= 0 and math.abs(value) < math.huge then
      largest, smallest = math.max(largest, math.abs(value)), math.min(smallest, math.abs(value))
      all_whole = all_whole and value % 1 == 0
    end
  end
  local is_scientific = largest >= 1e8 or (largest > 0 and largest < 1e-2 and smallest < 1e-3)
  local pattern = is_scientific and "%.4e" or all_whole and "%.0f" or "%.4f"
  return function(value)
    return type(value) ~= "number" and tostring(value) or value ~= value and "nan" or pattern:format(value)
  end
end

---@param list any
---@param depth integer how many lists are open
---@param ndim integer
---@param text_of fun(value: any): string
---@param per_line integer
---@return string
local function lay_out(list, depth, ndim, text_of, per_line)
  if type(list) ~= "table" then
    return list == GAP and GAP or text_of(list)
  end
  local parts, indent = {}, (" "):rep(depth + 1)
  local breaks = ("\n"):rep(math.min(math.max(ndim - depth - 1, 1), 2))
  for index, item in ipairs(list) do
    local starts_line = depth < ndim - 1 or (index - 1) % per_line == 0
    parts[#parts + 1] = index == 1 and "" or starts_line and "," .. breaks .. indent or ", "
    parts[#parts + 1] = lay_out(item, depth + 1, ndim, text_of, per_line)
  end
  return "{" .. table.concat(parts) .. "}"
end

---@param tensor ddp.Tensor
---@return string
local function caption(tensor)
  return ("[%s%s {%s}%s%s%s]"):format(
    tensor.is_sparse and "sparse " or "",
    tensor.dtype,
    table.concat(tensor.shape, ", "),
    tensor.device ~= "cpu" and " on " .. tensor.device or "",
    tensor.split_dim and ", split along " .. tensor.split_dim or "",
    tensor.is_parameter and ", parameter" or tensor.requires_grad and ", requires_grad" or ""
  )
end

---@param tensor ddp.Tensor
---@return string
local function elements(tensor)
  if tensor:numel() == 0 then
    return "{}"
  elseif tensor.device == "meta" then
    return "..."
  end
  local shown = {}
  local nested = excerpt(lists.whole(tensor, "printing"):detach(), tensor:numel() > MOST_IN_FULL, shown)
  local notation, width = notation_for(shown, tensor:is_floating_point()), 0
  for _, value in ipairs(shown) do
    width = math.max(width, #notation(value))
  end
  local function padded(value)
    local text = notation(value)
    return (" "):rep(width - #text) .. text
  end
  return lay_out(nested, 0, tensor:dim(), padded, math.max(math.floor(LINE_WIDTH / (width + 2)), 1))
end

---@param tensor ddp.Tensor
---@return string
return function(tensor)
  local merged = tensor.is_sparse and tensor:coalesce()
  local body = merged and ("rows %s\n%s"):format(elements(merged:indices()[1]), elements(merged:values()))
    or elements(tensor)
  return body .. (body:find("\n") and "\n" or " ") .. caption(tensor)
end
