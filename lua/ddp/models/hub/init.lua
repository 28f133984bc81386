--- Where a model's files come from: a folder, a file of weights with the folder around it, or huggingface.co.
local arguments = require("ddp.internal.arguments")
local cache = require("ddp.models.hub.cache")
local checks = require("ddp.internal.checks")
local disk = require("ddp.models.disk")
local errors = require("ddp.internal.errors")
local files = require("ddp.internal.files")
local settings = require("ddp.models.hub.settings")

local hub = {}

--- It has a `folder`, or else a `model` and a `revision`.
---@class ddp.models.Source
---@field subject string what the user called, for messages
---@field name string as the user gave it
---@field folder string?
---@field file string?
---@field model string
---@field revision string
---@field commit string? what the revision stood for when the first file was looked up

local WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
local OTHER_FILES = {
  { name = "pytorch_model.bin", advice = "; pytorch_model.bin is a pickle, which is not read" },
  { name = "adapter_config.json", advice = "; it has adapters, so make their model and give it to ddp.models.lora" },
}
local FILE_ENDINGS = { safetensors = true, json = true, npz = true, bin = true, pt = true, pth = true }

--- Whether a text is safe in a path and in an address.
---@param text string
---@return boolean
local function is_plain(text)
  return (text .. "/"):gsub("[%w_][%w_.-]*/", "") == ""
end

---@param subject string
---@param name any a path that exists, or else OWNER/MODEL or OWNER/MODEL@REVISION
---@return ddp.models.Source
function hub.source(subject, name)
  local is_text = type(name) == "string" and name:find("^%Z+$")
  checks(subject):that("pretrained", name, is_text, "a model's name on huggingface.co, a folder or a file")
  ---@type any
  local source = { subject = subject, name = name }
  if disk.is_folder(name) then
    source.folder = name
  elseif disk.is_file(name) then
    source.folder, source.file = disk.parent(name), name
  else
    source.model, source.revision = (name:find("@") and name or name .. "@main"):match("^([^@]*)@([^/]*)$")
    local is_model = source.model and is_plain(source.model) and is_plain(source.revision)
    if not is_model or name:find("/.*/") or FILE_ENDINGS[name:match("%.(%w+)$")] then
      errors.raise('%s: there is no file or folder "%s", and it is no name of the form OWNER/MODEL', subject, name)
    end
  end
  return source
end

--- A file that is at hand without a download.
---@param source ddp.models.Source
---@param name string
---@return string?
function hub.find(source, name)
  if not source.folder then
    return cache.find(source, name)
  end
  local path = source.folder .. "/" .. name
  return disk.is_file(path) and path or nil
end

---@param source ddp.models.Source
---@param name string
---@return string? path
---@return string? problem
function hub.try(source, name)
  if not source.folder then
    return cache.fetch(source, name)
  end
  return hub.find(source, name), ("the folder %s has no %s"):format(source.folder, name)
end

---@param source ddp.models.Source
---@param name string
---@return string path
function hub.get(source, name)
  local path, problem = hub.try(source, name)
  if not path then
    errors.raise("%s: %s", source.subject, problem)
  end
  return path --[[@as string]]
end

--- A file that a model need not have. One that may exist but cannot be fetched is an error, as it could change ids.
---@param source ddp.models.Source
---@param name string
---@return string? path
---@return string? problem
function hub.optional(source, name)
  local path, problem = hub.try(source, name)
  if not (path or source.folder or settings.is_offline() or tostring(problem):find("(404)", 1, true)) then
    errors.raise("%s: %s", source.subject, problem)
  end
  return path, problem
end

--- What config.json holds. A folder need not have one.
---@param source ddp.models.Source
---@return table<string, any>
function hub.config(source)
  local path = (source.folder and hub.find or hub.get)(source, "config.json")
  return path and disk.read_json(source.subject, path) or {}
end

--- The tensors of one file, mapped: they take memory only while they are copied.
---@param source ddp.models.Source
---@param path string
---@return table<string, ddp.Tensor>
function hub.tensors(source, path)
  local tensors = files.load(path, { mmap = true })
  if type(tensors) ~= "table" then
    errors.raise("%s: %s holds one array, not weights by name", source.subject, source.name)
  end
  return tensors
end

---@param source ddp.models.Source
---@param path string of the index, which names each weight's file
---@return table<string, ddp.Tensor>
local function sharded_tensors(source, path)
  local map, shards, tensors = disk.read_json(source.subject, path).weight_map, {}, {}
  if type(map) ~= "table" then
    errors.raise("%s: %s has no weight_map", source.subject, path)
  end
  for name, file in pairs(map) do
    if type(file) ~= "string" or not is_plain(file) then
      errors.raise(
        "%s: %s puts %s in %s, which is no file beside it",
        source.subject,
        path,
        name,
        errors.describe(file)
      )
    end
    shards[file] = shards[file] or hub.tensors(source, hub.get(source, file))
    tensors[name] = shards[file][name]
      or errors.raise("%s: %s puts %s in %s, which does not hold it", source.subject, path, name, file)
  end
  return tensors
end

--- The file of all weights, or else the index of their shards. What is at hand comes before any download.
---@param source ddp.models.Source
---@return string
local function weights_path(source)
  local path = source.file or hub.find(source, WEIGHTS) or hub.find(source, INDEX)
  local problem
  if not path then
    path, problem = hub.try(source, WEIGHTS)
  end
  if not path and problem and problem:find("(404)", 1, true) then
    path = hub.try(source, INDEX)
  end
  if not path then
    for _, other in ipairs(OTHER_FILES) do
      problem = problem .. (hub.find(source, other.name) and other.advice or "")
    end
    errors.raise("%s: %s", source.subject, problem)
  end
  return path --[[@as string]]
end

--- The weights by name, mapped on the CPU.
---@param source ddp.models.Source
---@return table<string, ddp.Tensor>
function hub.weights(source)
  local path, state = weights_path(source), {}
  for name, tensor in pairs((path:find("%.index%.json$") and sharded_tensors or hub.tensors)(source, path)) do
    state[name:gsub("^module%.", "")] = tensor
  end
  return state
end

--- The shape of a weight that every model of its kind has.
---@param source ddp.models.Source
---@param state table<string, ddp.Tensor>
---@param name string
---@param dimensions integer
---@return integer[]
function hub.shape_of(source, state, name, dimensions)
  if not state[name] or state[name]:dim() ~= dimensions then
    local message = "%s: %s holds another kind of model: it has no %s of %d dimensions"
    errors.raise(message, source.subject, source.name, name, dimensions)
  end
  return state[name].shape
end

--- hub_file(pretrained, filename = "model.safetensors"): the path of one file of a model on huggingface.co, which is
--- downloaded unless the cache has it; or of a file in a folder.
---@param ... any
---@return string
function hub.file(...)
  local pretrained, name = arguments.parse("hub_file", { "pretrained", "filename" }, ...)
  local source = hub.source("hub_file", pretrained)
  if name == nil then
    return source.file or hub.get(source, "model.safetensors")
  end
  local is_valid = type(name) == "string" and is_plain(name)
  return (hub.get(source, checks("hub_file"):that("filename", name, is_valid, 'a name such as "config.json"')))
end

return hub
