--- Checks the parts of a tokenizer.json as they are built, and collects those that we lack, to name them all at once.
local errors = require("ddp.internal.errors")
local regex = require("ddp.models.tokenizer.regex")

local MOST_DEPTH, MOST_ID = 16, 2 ^ 24

---@class ddp.models.TokenizerReader
---@field subject string what the user called
---@field path string
---@field private lacking string[]
---@field private depth integer
local Reader = {}
Reader.__index = Reader

---@param is_valid any
---@param problem string a format
---@param ... any
function Reader:demand(is_valid, problem, ...)
  if not is_valid then
    self:finish()
    errors.raise("%s: %s is no valid tokenizer: %s", self.subject, self.path, problem:format(...))
  end
end

---@param part table
---@param name string
---@param kind string as `type` gives it
---@param default any
---@return any
function Reader:field(part, name, kind, default)
  local value = part[name]
  if value == nil and default ~= nil then
    return default
  elseif type(value) ~= kind then
    local owner = type(part.type) == "string" and " of " .. part.type or ""
    self:demand(false, "%s%s must be a %s, not %s", name, owner, kind, errors.describe(value))
  end
  return value
end

--- One of the file's ids, which count from 0, as ours.
---@param id any
---@return integer
function Reader:id(id)
  if not (type(id) == "number" and id % 1 == 0 and id >= 0 and id < MOST_ID) then
    self:demand(false, "an id must be a whole number from 0 to %d, not %s", MOST_ID - 1, errors.describe(id))
  end
  return id + 1
end

---@param what string a format
---@param ... any
function Reader:lack(what, ...)
  table.insert(self.lacking, what:format(...))
end

--- The `pattern` of a part.
---@param part table
---@return ddp.models.Regex?
function Reader:pattern(part)
  local pattern = self:field(part, "pattern", "table")
  if pattern.String then
    return regex.literal(self:field(pattern, "String", "string"))
  end
  local find, problem = regex.from_oniguruma(self:field(pattern, "Regex", "string"))
  if not find then
    self:lack("the pattern %s of %s (%s)", pattern.Regex, part.type, problem)
  end
  return find
end

--- Calls the builder of a part's type, or those of a Sequence's members, and lists what they make.
---@param role string the part's key in the file
---@param members string the key of a Sequence's members
---@param builders table<string, fun(part: table, reader: ddp.models.TokenizerReader): any>
---@param part any
---@param steps any[]? the list so far
---@return any[]
function Reader:steps(role, members, builders, part, steps)
  steps = steps or {}
  if part == nil then
    return steps
  end
  self:demand(type(part) == "table" and type(part.type) == "string", "its %s has no type", role)
  if part.type == "Sequence" then
    self.depth = self.depth + 1
    self:demand(self.depth <= MOST_DEPTH, "its %s is nested more than %d deep", role, MOST_DEPTH)
    for _, member in ipairs(self:field(part, members, "table")) do
      self:steps(role, members, builders, member, steps)
    end
    self.depth = self.depth - 1
  elseif builders[part.type] then
    steps[#steps + 1] = builders[part.type](part, self)
  else
    self:lack("the %s %s", role, part.type)
  end
  return steps
end

--- Raises if any part is lacking.
function Reader:finish()
  if #self.lacking > 0 then
    local message = "%s: %s needs what ddp-lua does not have: %s. It reads byte-level BPE and WordPiece"
    errors.raise(message, self.subject, self.path, table.concat(self.lacking, ", "))
  end
end

---@param subject string
---@param path string
---@return ddp.models.TokenizerReader
return function(subject, path)
  return setmetatable({ subject = subject, path = path, lacking = {}, depth = 0 }, Reader)
end
