--- Gathers lines into whole entries, on rank 0.
local history_file = require("ddp.tools.repl.history_file")
local interrupts = require("ddp.tools.repl.interrupts")
local locals = require("ddp.tools.repl.locals")
local syntax = require("ddp.tools.repl.syntax")
local terminal = require("ddp.tools.repl.terminal")

local MAX_LISTED = 200

local reader = {}

--- Lines that have been read but not run: a paste gives many at once.
---@type string[]
local waiting = {}
local has_ended = false

---@param words string[]
---@param columns integer
---@return string
local function in_columns(words, columns)
  local count, width, rows = math.min(#words, MAX_LISTED), 0, {}
  for position = 1, count do
    width = math.max(width, #words[position] + 2)
  end
  local height = math.ceil(count / math.max(1, math.floor(columns / width)))
  for position = 1, count do
    local row, word = (position - 1) % height + 1, words[position]
    rows[row] = (rows[row] or "") .. word .. (position + height <= count and (" "):rep(width - #word) or "")
  end
  rows[#rows + 1] = count < #words and ("... and %d more"):format(#words - count) or nil
  return table.concat(rows, "\n")
end

---@param line string what stands before the cursor
---@param columns integer
---@return string addition
---@return string listing
local function complete(line, columns)
  local start, words = require("ddp.tools.repl.completion").candidates(line, locals.environment())
  local common = words[1] or ""
  for _, word in ipairs(words) do
    while word:sub(1, #common) ~= common do
      common = common:gsub("[^\128-\191]?[\128-\191]*$", "", 1)
    end
  end
  return common:sub(#line - start + 2), #words > 1 and in_columns(words, columns) or ""
end

--- Adds to the waiting lines.
---@param prompt string
---@return "line"|"interrupted"|"end"
local function read_lines(prompt)
  local outcome, text
  repeat
    interrupts.clear()
    outcome, text = terminal.read(prompt, complete)
    waiting[#waiting + 1] = text
    prompt = ">> "
  until outcome ~= "pasted"
  return outcome
end

function reader.open()
  if terminal.open_editor() then
    history_file.load()
  end
end

--- Forgets the rest of a paste, and returns how many lines of code that was.
---@return integer
function reader.drop_waiting()
  local count = select(2, table.concat(waiting, "\n"):gsub("%S[^\n]*", ""))
  waiting = {}
  return count
end

--- Returns nil at the end of the input. An entry that the end cuts short is returned, to fail with Lua's message.
---@return string?
function reader.next_entry()
  local entry
  while true do
    if #waiting > 0 then
      local line = table.remove(waiting, 1)
      entry = entry and entry .. "\n" .. line or line:find("%S") and line
      if entry and not (waiting[1] and syntax.continues(waiting[1])) and not select(2, syntax.source_of(entry)) then
        history_file.add(entry)
        return entry
      end
    elseif has_ended then
      return entry
    else
      local outcome = read_lines(entry and ">> " or "> ")
      if outcome ~= "line" then
        io.stdout:write("\n")
        has_ended = outcome == "end" and not (entry and terminal.is_interactive)
        entry, waiting = has_ended and entry or nil, {}
      end
    end
  end
end

return reader
