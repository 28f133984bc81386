--- Tells the recorder which layer is running, by its name within the outermost running module that holds it.
local method_calls = require("ddp.nn.method_calls")
local native = require("ddp.internal.native")
local tree = require("ddp.nn.tree")
local unwind = require("ddp.internal.unwind")

local C = native.C

local layers = {}

---@class ddp.RunningLayer
---@field record ddp.nn.Record
---@field label string
---@field names table<ddp.nn.Module, string> of the modules in its model

---@type ddp.RunningLayer?
local running
local models

---@param record ddp.nn.Record
---@return table<ddp.nn.Module, string>
local function names_within(record)
  if not models[record] then
    local names, modules, paths = setmetatable({}, { __mode = "k" }), tree.modules(record)
    for position, module in ipairs(modules) do
      names[module] = paths[position]
    end
    models[record] = names
  end
  return models[record]
end

---@param layer ddp.RunningLayer?
local function set_running(layer)
  running = layer
  if method_calls.observer then
    method_calls.observer.current = layer and layer.record
    C.ddp_profile_set_layer(layer and layer.label)
  end
end

---@param record ddp.nn.Record
---@param method function
---@param ... any
---@return any ...
local function run(record, method, ...)
  local outer = running
  local names = outer and outer.names[record.module] and outer.names or names_within(record)
  local path, class_name = names[record.module], record.class.class_name
  set_running({ record = record, names = names, label = path == "" and class_name or path .. " " .. class_name })
  return unwind.finally(set_running, outer, method, ...)
end

---@param enabled boolean
function layers.follow(enabled)
  running, models = nil, setmetatable({}, { __mode = "k" })
  method_calls.observer = enabled and { run = run } or false
end

return layers
