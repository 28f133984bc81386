--- Finds, reads and writes the files of a tokenizer.
local disk = require("ddp.models.disk")
local errors = require("ddp.internal.errors")
local hub = require("ddp.models.hub")
local json = require("ddp.json")
local older_files = require("ddp.models.tokenizer.older_files")

local files = {}

local MAIN, CONFIG, SPECIAL, TEMPLATE =
  "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"

---@class ddp.models.TokenizerFiles
---@field path string for messages
---@field text string of tokenizer.json
---@field config table tokenizer_config.json, with its nulls
---@field chat_template string?

---@param subject string
---@param path string
---@param text string
---@param null_as_nil boolean
---@return table
function files.decode(subject, path, text, null_as_nil)
  local is_json, value = pcall(json.decode, text, { null_as_nil = null_as_nil, integers_as_floats = true })
  if not is_json then
    errors.raise("%s: %s is not JSON: %s", subject, path, value:match("json%.decode: (.*)") or value)
  elseif type(value) ~= "table" or getmetatable(value) then
    errors.raise("%s: %s holds no JSON object", subject, path)
  end
  return value
end

---@param source ddp.models.Source
---@param name string
---@return table
local function read_object(source, name)
  local path = hub.find(source, name)
  return path and files.decode(source.subject, path, disk.read(source.subject, path), false) or {}
end

--- The config is fetched last, so that once it is cached the hub is not asked again for files that it lacks.
---@param source ddp.models.Source
---@return table
local function read_config(source)
  for _, name in ipairs(hub.find(source, CONFIG) and {} or { SPECIAL, TEMPLATE, CONFIG }) do
    hub.optional(source, name)
  end
  local config = read_object(source, CONFIG)
  for name, token in next, config.added_tokens_decoder and {} or read_object(source, SPECIAL) do
    config[name] = token
  end
  return config
end

--- Added tokens are fetched first, since a cached vocabulary stands for a complete set of files.
---@param source ddp.models.Source
---@return string path
local function find_vocabulary(source)
  if source.file and source.file:find("%.json$") and not source.file:find("config%.json$") then
    return source.file
  end
  local path, problem = hub.find(source, MAIN) or hub.find(source, "vocab.json") or hub.find(source, "vocab.txt"), nil
  if not path then
    path, problem = hub.optional(source, MAIN)
  end
  if not path then
    hub.optional(source, "added_tokens.json")
    hub.optional(source, "config.json")
    path = hub.optional(source, "vocab.json") or hub.optional(source, "vocab.txt")
  end
  if not path then
    local advice = hub.find(source, "tokenizer.model") and "; SentencePiece's tokenizer.model is not read" or ""
    errors.raise("%s: %s%s", source.subject, problem, advice)
  end
  return path --[[@as string]]
end

---@param subject string
---@param name any
---@return ddp.models.TokenizerFiles
function files.read(subject, name)
  local source = hub.source(subject, name)
  local path = find_vocabulary(source)
  local config, template = read_config(source), hub.find(source, TEMPLATE)
  local convert = path:find("%f[^/%z]vocab%.json$") and older_files.gpt2
    or path:find("/vocab%.txt$") and older_files.bert
  return {
    path = path,
    text = convert and convert(source, config) or disk.read(subject, path),
    config = config,
    chat_template = template and disk.read(subject, template),
  }
end

--- special_tokens_map.json is written too, or one that an earlier model left in the folder would overrule the config.
---@param folder string
---@param stored ddp.models.TokenizerFiles
---@param special table<string, any> by name
---@param changed table<string, any> other entries of the config
function files.write(folder, stored, special, changed)
  local config = {}
  for _, entries in ipairs({ stored.config, special, changed }) do
    for name, value in next, entries do
      config[name] = value
    end
  end
  config.name_or_path, config.special_tokens_map_file, config.tokenizer_file = nil, nil, nil
  for name, text in pairs({
    [MAIN] = stored.text,
    [CONFIG] = json.encode(config, { indent = 2 }) .. "\n",
    [SPECIAL] = json.encode(special, { indent = 2 }) .. "\n",
    [TEMPLATE] = stored.chat_template,
  }) do
    local problem = disk.write(folder .. "/" .. name, text)
    if problem then
      errors.raise("save_pretrained: %s", problem)
    end
  end
end

return files
