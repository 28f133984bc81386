--- Puts other tensors in the place of a model's for the length of a call.
---
--- Only the fields change. The registry goes on listing the tensors that were displaced, so wrappers and optimisers see
--- no change of members.
local registry = require("ddp.nn.registry")
local unwind = require("ddp.internal.unwind")
local upcalls = require("ddp.internal.upcalls")

local stand_ins = {}

---@class ddp.nn.StandIn
---@field holder table the fields of a module, the module for a numbered member, or a plain table
---@field key string|integer
---@field value ddp.Tensor after the call, what the field held at its end
---@field package previous any
---@field package is_outermost boolean

--- The lists of the calls that are running, the outermost first.
---@type ddp.nn.StandIn[][]
local running = {}

---@param list ddp.nn.StandIn[]
local function put_in(list)
  running[#running + 1] = list
  for _, entry in ipairs(list) do
    local holder, key = entry.holder, entry.key
    local displaced = registry.displaced[holder] or {}
    entry.previous, entry.is_outermost = rawget(holder, key), displaced[key] == nil
    registry.displaced[holder], displaced[key] = displaced, displaced[key] or entry.previous
    rawset(holder, key, entry.value)
  end
end

---@param list ddp.nn.StandIn[]
local function take_out(list)
  running[#running] = nil
  for position = #list, 1, -1 do
    local entry = list[position]
    local holder, key, displaced = entry.holder, entry.key, registry.displaced[entry.holder]
    entry.value = rawget(holder, key)
    rawset(holder, key, entry.previous)
    if entry.is_outermost then
      displaced[key] = nil
      registry.displaced[holder] = next(displaced) and displaced or nil
    end
  end
end

--- Calls `fn` with the stand-ins in place.
---@param list ddp.nn.StandIn[]
---@param fn function
---@param ... any
---@return any ...
function stand_ins.run(list, fn, ...)
  put_in(list)
  return unwind.finally(take_out, list, fn, ...)
end

--- A value that stands for the innermost call that is running, or nil.
---@return table?
function stand_ins.innermost()
  return running[#running]
end

function upcalls.with_present_stand_ins(fn)
  local places = {}
  for _, list in ipairs(running) do
    for _, entry in ipairs(list) do
      places[#places + 1] = { entry.holder, entry.key, rawget(entry.holder, entry.key) }
    end
  end
  return #places == 0 and fn
    or function(...)
      local list = {}
      for position, place in ipairs(places) do
        list[position] = { holder = place[1], key = place[2], value = place[3] }
      end
      return stand_ins.run(list, fn, ...)
    end
end

return stand_ins
