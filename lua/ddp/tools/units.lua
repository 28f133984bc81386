--- Numbers and tables as people read them.
local units = {}

--- 1234567 as "1,234,567".
---@param count number
---@return string
function units.count(count)
  return (("%.0f"):format(count):reverse():gsub("(%d%d%d)", "%1,"):reverse():gsub("^,", ""))
end

--- 1536 as "1.5 KiB".
---@param bytes number
---@return string
function units.bytes(bytes)
  local names, power = { "KiB", "MiB", "GiB", "TiB" }, 0
  while bytes >= 1024 and power < #names do
    bytes, power = bytes / 1024, power + 1
  end
  return power == 0 and ("%d B"):format(bytes) or ("%.1f %s"):format(bytes, names[power])
end

--- Lines in which the cells of each column start, or end, at one place.
---@param rows string[][]
---@param is_right table<integer, boolean>? by column
---@return string[]
function units.columns(rows, is_right)
  local widths, lines = {}, {}
  for _, row in ipairs(rows) do
    for column, cell in ipairs(row) do
      widths[column] = math.max(widths[column] or 0, #cell)
    end
  end
  for position, row in ipairs(rows) do
    local cells = {}
    for column, cell in ipairs(row) do
      local padding = (" "):rep(widths[column] - #cell)
      cells[column] = is_right and is_right[column] and padding .. cell or cell .. padding
    end
    lines[position] = table.concat(cells, "  "):gsub(" +$", "")
  end
  return lines
end

return units
