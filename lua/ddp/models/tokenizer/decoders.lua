--- The decoders of tokenizer.json. Each gives the text of one token; a decoded text is these, joined.
local byte_level = require("ddp.models.tokenizer.byte_level")

local decoders = {}

---@alias ddp.models.Decoder fun(token: string, is_first: boolean, is_added: boolean): string

local SPACES_REMOVED = { " (%.)", " (%?)", " (!)", " (,)", " (') ", " (n't)", " ('m)", " ('s)", " ('ve)", " ('re)" }

--- Removes the space before punctuation and English contractions.
---@param text string
---@return string
function decoders.clean_up(text)
  for _, pattern in ipairs(SPACES_REMOVED) do
    text = text:gsub(pattern, "%1")
  end
  return text
end

local BUILDERS = {}

function BUILDERS.ByteLevel()
  return function(token, _, is_added)
    return is_added and token or byte_level.read(token)
  end
end

function BUILDERS.WordPiece(part, reader)
  local prefix, cleans = reader:field(part, "prefix", "string"), reader:field(part, "cleanup", "boolean")
  return function(token, is_first)
    local text = is_first and token or token:sub(1, #prefix) == prefix and token:sub(#prefix + 1) or " " .. token
    return cleans and decoders.clean_up((text:gsub(" do not", " don't"))) or text
  end
end

---@type ddp.models.Decoder
local function spaced(token, is_first)
  return is_first and token or " " .. token
end

---@param part any
---@param reader ddp.models.TokenizerReader
---@return ddp.models.Decoder
function decoders.read(part, reader)
  local found = reader:steps("decoder", "decoders", BUILDERS, part)
  if #found > 1 then
    reader:lack("a Sequence of %d decoders", #found)
  end
  return found[1] or spaced
end

return decoders
