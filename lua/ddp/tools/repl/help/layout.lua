--- Fits help's text to a terminal of the usual width.
local layout = {}

local WIDTH = 80

---@param pieces string[]
---@param first string before the first line
---@param indent string before the others
---@return string
local function fill(pieces, first, indent)
  local lines = { first .. (pieces[1] or "") }
  for position = 2, #pieces do
    if #lines[#lines] + 1 + #pieces[position] > WIDTH then
      lines[#lines + 1] = indent .. pieces[position]
    else
      lines[#lines] = lines[#lines] .. " " .. pieces[position]
    end
  end
  return table.concat(lines, "\n")
end

--- Fills lines with the words of a text.
---@param text string
---@param first string before the first line
---@param indent string? before the others, if that differs
---@return string
function layout.words(text, first, indent)
  local pieces = {}
  for word in text:gmatch("%S+") do
    pieces[#pieces + 1] = word
  end
  return fill(pieces, first, indent or first)
end

--- Breaks a signature between its parameters.
---@param call string
---@param indent string
---@return string
function layout.call(call, indent)
  local pieces = {}
  for piece in call:gsub(", ([%a_.])", ",\n%1"):gmatch("[^\n]+") do
    pieces[#pieces + 1] = piece
  end
  return fill(pieces, indent, indent .. "    ")
end

--- Fills each paragraph. One with an indented line or a list keeps its lines.
---@param text string
---@param indent string
---@return string
function layout.prose(text, indent)
  local paragraphs = {}
  for paragraph in (text .. "\n\n"):gmatch("(.-)\n\n+") do
    local is_verbatim = ("\n" .. paragraph):find("\n[%s*-]")
    paragraphs[#paragraphs + 1] = is_verbatim and indent .. paragraph:gsub("\n", "\n" .. indent)
      or layout.words(paragraph, indent)
  end
  return table.concat(paragraphs, "\n\n")
end

--- Two columns, with one line for each row: a name, and as much of the first sentence of its text as fits.
---@param rows string[][]
---@return string
function layout.listing(rows)
  local widest, lines = 0, {}
  for _, row in ipairs(rows) do
    widest = math.min(math.max(widest, #row[1]), WIDTH / 4)
  end
  for position, row in ipairs(rows) do
    local text = row[2]:gsub("\n\n.*", ""):gsub("%s+", " "):gsub("([^.]%.) .*", "%1")
    local line = ("  %s%s  %s"):format(row[1], (" "):rep(widest - #row[1]), text):gsub("%s+$", "")
    lines[position] = #line > WIDTH and line:sub(1, WIDTH - 3):gsub("%s+%S*$", "") .. " ..." or line
  end
  return table.concat(lines, "\n")
end

return layout
