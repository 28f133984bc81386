--- Makes a model and fills it. It is built without memory, and the files are mapped, so only the result takes any.
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local random = require("ddp.internal.random")
local unwind = require("ddp.internal.unwind")

local loading = {}

local NAMES_SHOWN = 3

--- A model on "meta", in the dtype that the user gave. Its layers' first draws leave the random streams alone.
---@param subject string
---@param Class any a class of modules
---@param settings table<string, any>
---@param given table<string, any>
---@param ... any more arguments of the class
---@return any
function loading.outline(subject, Class, settings, given, ...)
  local dtype = checks(subject):choice("dtype", given.dtype, { "float32", "bfloat16", "float16", "float64" }, "float32")
  local device, streams = ddp.get_default_device(), random.save()
  local function restore()
    ddp.set_default_device(device)
    random.restore(streams)
  end
  ddp.set_default_device("meta")
  return unwind.finally(restore, nil, Class, settings, ...):to(dtype)
end

--- Gives an outline memory, on the device that the user gave.
---@param model ddp.nn.Module
---@param given table<string, any>
---@return any
function loading.allocate(model, given)
  return model:to_empty(given.device or ddp.get_default_device())
end

--- A state dict under other names. Of two names that become one, the one that had it already keeps it.
---@param state table<any, any>
---@param rename fun(name: string): string? nil leaves the tensor out
---@return table<any, any>
function loading.renamed(state, rename)
  local renamed = {}
  for key, value in pairs(state) do
    local name = rename((tostring(key):gsub("^module%.", ""):gsub("^_orig_mod%.", "")))
    if name then
      renamed[state[name] == nil and name or key] = value
    end
  end
  return renamed
end

--- How many layers a file holds, and raises if the settings ask for more: an outline of those could take for ever.
---@param source ddp.models.Source
---@param state table<string, ddp.Tensor>
---@param name string of a weight, with %d for the layer
---@param wanted any
---@return integer
function loading.count_layers(source, state, name, wanted)
  local count = 0
  while state[name:format(count)] do
    count = count + 1
  end
  if type(wanted) == "number" and wanted > count then
    errors.raise("%s: %s has the weights of %d layers, not of %.0f", source.subject, source.name, count, wanted)
  end
  return count
end

---@param source ddp.models.Source
---@param complaint string
---@param names string[]
local function refuse_any(source, complaint, names)
  if names[1] then
    table.sort(names)
    local rest = #names > NAMES_SHOWN and (" and %d more"):format(#names - NAMES_SHOWN) or ""
    local shown = table.concat(names, "; ", 1, math.min(#names, NAMES_SHOWN))
    errors.raise("%s: %s %s%s%s", source.subject, source.name, complaint, shown, rest)
  end
end

--- Raises unless `state` has exactly the tensors that are `wanted`.
---@param source ddp.models.Source
---@param state table<string, ddp.Tensor>
---@param wanted table<string, ddp.Tensor>
function loading.require_fit(source, state, wanted)
  local missing, misfits, surplus = {}, {}, {}
  for name, tensor in pairs(wanted) do
    local stored, shape = state[name], table.concat(tensor.shape, ", ")
    if not stored then
      missing[#missing + 1] = name
    elseif not stored:is_floating_point() then
      misfits[#misfits + 1] = ("%s is %s, and quantised weights are not supported"):format(name, stored.dtype)
    elseif table.concat(stored.shape, ", ") ~= shape then
      local text = "%s has shape {%s}, but the model's has {%s}"
      misfits[#misfits + 1] = text:format(name, table.concat(stored.shape, ", "), shape)
    end
  end
  for name in pairs(state) do
    surplus[#surplus + 1] = not wanted[name] and name or nil
  end
  refuse_any(source, "does not fit the model: ", misfits)
  refuse_any(source, "lacks ", missing)
  refuse_any(source, "has weights that the model has no place for: ", surplus)
end

return loading
