--- Reads a script's command line from a list of its options, and makes its --help.
---
---   local options = ddp.options("What the script does.", {
---     { "--batch-size", "count", default = 128, help = "images in each step" },
---   })
---   print(options.batch_size)
local checks = require("ddp.internal.checks")
local dist = require("ddp.dist")

---@class ddp.Option
---@field [1] string its name, such as "--batch-size"
---@field [2] "count"|"integer"|"positive"|"number"|"text"|"path"|"flag"|string[] what it takes; a list gives choices
---@field default any
---@field help string?

local USAGE_ERROR = 2

local check = checks("options")

---@param placeholder string
---@param expected string
---@param is_valid fun(value: number): boolean
---@return table
local function numeric(placeholder, expected, is_valid)
  return {
    placeholder = placeholder,
    expected = expected,
    read = function(word)
      local value = tonumber(word)
      return value and math.abs(value) <= 2 ^ 53 and is_valid(value) and value or nil
    end,
  }
end

local KINDS = {
  count = numeric("N", "a whole number of at least 1", function(value)
    return value % 1 == 0 and value >= 1
  end),
  integer = numeric("N", "a whole number of at least 0", function(value)
    return value % 1 == 0 and value >= 0
  end),
  positive = numeric("X", "a number above 0", function(value)
    return value > 0
  end),
  number = numeric("X", "a number", function()
    return true
  end),
  text = { placeholder = "TEXT", expected = "a text", read = tostring },
  path = { placeholder = "PATH", expected = "a path", read = tostring },
  flag = { placeholder = "" },
}

---@param option ddp.Option
---@return table
local function kind_of(option)
  local choices = option[2]
  if type(choices) ~= "table" then
    local expected = "count, integer, positive, number, text, path, flag or a list of choices"
    return KINDS[check:that("the kind of " .. option[1], choices, KINDS[choices], expected)]
  end
  local allowed = {}
  for _, choice in ipairs(choices) do
    allowed[tostring(choice)] = choice
  end
  return {
    placeholder = table.concat(choices, "|"),
    expected = "one of " .. table.concat(choices, ", "),
    read = function(word)
      return allowed[word]
    end,
  }
end

---@param script string
---@param summary string
---@param declared ddp.Option[]
---@return string
local function help_text(script, summary, declared)
  local heads, width = {}, #"--help"
  for position, option in ipairs(declared) do
    heads[position] = option[1] .. " " .. kind_of(option).placeholder
    width = math.max(width, #heads[position])
  end
  local lines = { ("usage: ddp-lua [-n RANKS] %s [OPTION...]"):format(script), "", summary, "" }
  local function add(head, help)
    lines[#lines + 1] = "  " .. head .. (" "):rep(width - #head + 2) .. help
  end
  for position, option in ipairs(declared) do
    add(heads[position], (option.help or "") .. (option.default and (" (default: %s)"):format(option.default) or ""))
  end
  add("--help", "show this text")
  return table.concat(lines, "\n")
end

--- Returns the values by name, or nil and what is wrong, or nothing if help is asked for.
---@param declared ddp.Option[]
---@param words string[]
---@return table<string, any>?
---@return string?
local function parse(declared, words)
  local values, by_name, names = {}, {}, {}
  for position, option in ipairs(declared) do
    local name = type(option) == "table" and option[1] or ""
    check:that("option " .. position, option, type(name) == "string" and name:find("^%-%-%w"), '{ "--name", kind }')
    local key, kind = name:sub(3):gsub("%-", "_"), kind_of(option)
    by_name[name], names[position], values[key] = { key = key, kind = kind }, name, option.default
    if kind == KINDS.flag then
      values[key] = false
    end
  end

  local position = 1
  while words[position] do
    local name, word = words[position]:match("^(%-%-[^=]+)=(.*)$")
    name = name or words[position]
    local option = by_name[name]
    if name == "--help" or name == "-h" then
      return nil, nil
    elseif not option then
      return nil, ("there is no option %q; the options are %s"):format(name, table.concat(names, ", "))
    elseif option.kind == KINDS.flag then
      if word then
        return nil, name .. " takes no value"
      end
      values[option.key] = true
    else
      if not word then
        position = position + 1
        word = words[position] and not words[position]:find("^%-%-") and words[position]
      end
      values[option.key] = word and option.kind.read(word)
      if not values[option.key] then
        return nil, ("%s needs %s%s"):format(name, option.kind.expected, word and (", not %q"):format(word) or "")
      end
    end
    position = position + 1
  end
  return values, nil
end

--- Reads a script's command line, and makes its --help.
--- Returns the options' values, with "--batch-size" as `batch_size`. After --help or a mistake, the script ends.
---@param summary string
---@param declared ddp.Option[]
---@param words string[]? the command line, by default `arg`
---@return table<string, any>
return function(summary, declared, words)
  check:that("summary", summary, type(summary) == "string", "a string")
  check:that("the options", declared, type(declared) == "table", "a list")
  words = words or arg or {}
  local values, problem = parse(declared, words)
  if values then
    return values
  end
  if dist.rank() == 0 then
    local script, stream = words[0] or "SCRIPT", problem and io.stderr or io.stdout
    stream:write(
      problem and ("%s: %s (see --help)"):format(script, problem) or help_text(script, summary, declared),
      "\n"
    )
    stream:flush()
  end
  -- The first rank to fail ends the job, so the others wait until rank 0 has spoken.
  dist.barrier()
  os.exit(problem and USAGE_ERROR or 0)
end
