--- Keeps the prompt's entries between sessions: a file with one to a line, to which sessions only append.
local ffi = require("ffi")
local terminal = require("ddp.tools.repl.terminal")

ffi.cdef([[
  int history_make_folder(const char *path, unsigned mode) __asm__("mkdir");
]])

local KEPT_ENTRIES, PRIVATE = 1000, tonumber("700", 8)
local ESCAPED, UNESCAPED = { ["\n"] = "\\n", ["\\"] = "\\\\" }, { n = "\n", ["\\"] = "\\" }

local history_file = {}

---@type string?, string?
local path, latest

---@return string?
local function make_folder()
  local state, home = os.getenv("XDG_STATE_HOME") or "", os.getenv("HOME") or ""
  local base = state:find("^/") and state or home ~= "" and home .. "/.local/state"
  if not base then
    return nil
  end
  for stop in (base .. "/ddp-lua/"):gmatch("[^/]()/") do
    ffi.C.history_make_folder((base .. "/ddp-lua"):sub(1, stop - 1), PRIVATE)
  end
  return base .. "/ddp-lua"
end

--- A history that cannot be written is no reason to refuse a prompt.
---@param mode string
---@param text string
local function write(mode, text)
  local file = path and io.open(path, mode)
  if file then
    file:write(text)
    file:close()
  end
end

--- Gives the editor the entries of earlier sessions.
function history_file.load()
  local folder, lines = make_folder(), {}
  path = folder and folder .. "/history"
  local file = path and io.open(path)
  if file then
    for line in (file:read("*a") or ""):gmatch("[^\n]+") do
      lines[#lines + 1] = line
    end
    file:close()
  end
  local first = math.max(1, #lines - KEPT_ENTRIES + 1)
  for position = first, #lines do
    latest = lines[position]:gsub("\\(.)", UNESCAPED)
    terminal.remember(latest)
  end
  if first > KEPT_ENTRIES then
    write("w", table.concat(lines, "\n", first) .. "\n")
  end
end

---@param entry string
function history_file.add(entry)
  if entry ~= latest then
    latest = entry
    terminal.remember(entry)
    write("a", entry:gsub("[\n\\]", ESCAPED) .. "\n")
  end
end

return history_file
