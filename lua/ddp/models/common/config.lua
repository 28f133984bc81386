--- Between a model's settings and config.json. Token ids count from 1 in the former, and from 0 in the file.
local disk = require("ddp.models.disk")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local hub = require("ddp.models.hub")
local json = require("ddp.json")

local config = {}

config.TOKEN_KEYS = { bos_token_id = true, eos_token_id = true, pad_token_id = true }

--- Checks a token id, which may be absent. Several may end a text.
---@param check ddp.Checks
---@param name string
---@param value any
---@param vocabulary integer?
---@return integer|integer[]|nil
function config.token(check, name, value, vocabulary)
  local is_list = name == "eos_token_id" and type(value) == "table" and value[1] ~= nil
  local expected = ("a token id from 1%s, or false"):format(vocabulary and " to " .. vocabulary or "")
  for _, id in ipairs(is_list and value or { value or nil }) do
    check:that(name, id, type(id) == "number" and id % 1 == 0 and id >= 1 and id <= (vocabulary or id), expected)
  end
  return is_list and { unpack(value) } or value or nil
end

--- Returns a function that checks one of the `given` settings, as a method of ddp.Checks does, and puts it in `result`.
---@param check ddp.Checks
---@param given table<string, any>
---@param result table<string, any>
---@return fun(kind: string, key: string, ...: any)
function config.taker(check, given, result)
  return function(kind, key, ...)
    result[key] = check[kind](check, key, given[key], ...)
  end
end

---@param source ddp.models.Source
---@param key string
---@param value any
---@param file string?
function config.refuse(source, key, value, file)
  local shown = type(value) == "table" and key or ("%s = %s"):format(key, json.encode(value))
  local message = "%s: the %s of %s has %s, which is not supported"
  errors.raise(message, source.subject, file or "config.json", source.name, shown)
end

--- Reads config.json, before any weights are fetched. That beside a file of weights may be of another model.
---@param source ddp.models.Source
---@param model_types string[]
---@param fixed table<string, any> the keys for which only this value is supported; false stands for null and {} too
---@return table<string, any>
function config.read(source, model_types, fixed)
  local stored, is_known = hub.config(source), false
  local kind = stored.model_type or stored.architecture or model_types[1]
  for _, model_type in ipairs(model_types) do
    is_known = is_known or kind == model_type
  end
  if not is_known and source.file then
    return {}
  elseif not is_known then
    local message = "%s: the config.json of %s describes %s, not %s"
    errors.raise(message, source.subject, source.name, tostring(kind), table.concat(model_types, " or "))
  end
  config.require_fixed(source, stored, fixed)
  return stored
end

---@param source ddp.models.Source
---@param stored table<string, any>
---@param fixed table<string, any> as for config.read
function config.require_fixed(source, stored, fixed)
  for key, supported in pairs(fixed) do
    local value = stored[key]
    if value ~= nil and value ~= supported and (supported or type(value) ~= "table" or next(value)) then
      config.refuse(source, key, value)
    end
  end
end

--- The ids that end a text: those of config.json, and then any others of generation_config.json, where models that
--- chat list the end of a turn.
---@param source ddp.models.Source
---@param stored table<string, any>
---@return any[]?
function config.stored_stops(source, stored)
  local path, stops, is_listed = hub.optional(source, "generation_config.json"), {}, {}
  for _, file in ipairs({ stored, path and disk.read_json(source.subject, path) or nil }) do
    for _, id in ipairs(type(file.eos_token_id) == "table" and file.eos_token_id or { file.eos_token_id }) do
      if not is_listed[id] then
        stops[#stops + 1], is_listed[id] = id, true
      end
    end
  end
  return stops[1] and stops or nil
end

--- Small models are often saved with a large one's ids, which they do not have.
---@param value any
---@param vocabulary any
---@return integer|integer[]|false
local function token_from_file(value, vocabulary)
  local ids = {}
  for _, id in ipairs(type(value) == "table" and value or { value }) do
    ids[#ids + 1] = type(id) == "number" and id >= 0 and id < (tonumber(vocabulary) or math.huge) and id + 1 or nil
  end
  return ids[2] and ids or ids[1] or false
end

--- Each setting comes from the user, or else from config.json, or else from `shown`.
---@param keys string[]
---@param given table<string, any>
---@param stored table<string, any>
---@param shown table<string, any> what the weights show
---@return table<string, any>
function config.merge(keys, given, stored, shown)
  local merged = {}
  for _, key in ipairs(keys) do
    local value = stored[key]
    if config.TOKEN_KEYS[key] and value ~= nil then
      value = token_from_file(value, shown.vocab_size)
    end
    if given[key] ~= nil then
      merged[key] = given[key]
    elseif value ~= nil then
      merged[key] = value
    else
      merged[key] = shown[key]
    end
  end
  return merged
end

--- A number that is written with a point. Python tells 0 from 0.0.
---@param number number
---@return any
function config.float(number)
  return ffi.new("double", number)
end

--- Adds the settings to the other `entries` of config.json.
---@param entries table<string, any>
---@param settings table<string, any>
---@param keys string[]
---@param floats string the keys, between spaces, whose values are not integers
---@return table<string, any>
function config.for_file(entries, settings, keys, floats)
  for _, key in ipairs(keys) do
    local value = settings[key]
    if value == nil then
      entries[key] = json.null
    elseif config.TOKEN_KEYS[key] and type(value) == "table" then
      entries[key] = {}
      for position, id in ipairs(value) do
        entries[key][position] = id - 1
      end
    elseif config.TOKEN_KEYS[key] then
      entries[key] = value - 1
    elseif (" " .. floats .. " "):find(" " .. key .. " ", 1, true) then
      entries[key] = config.float(value)
    else
      entries[key] = value
    end
  end
  return entries
end

return config
