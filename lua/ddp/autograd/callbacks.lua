--- The Lua functions that a graph can pause for. The engine knows them only by number.
local handle = require("ddp.internal.handle")
local native = require("ddp.internal.native")

local C = native.C

--- Takes the paused backward pass and the incoming gradients, and returns the outgoing ones.
---@alias ddp.Callback fun(pass: ffi.cdata*, gradients: ddp.Tensor[]): table<integer, ddp.Tensor>

local callbacks = {}

---@type table<integer, ddp.Callback>
local registered = handle.keep({})
local last_number = 0

--- Drops those that no graph holds any more.
function callbacks.sweep()
  local dead = tonumber(C.ddp_take_dead_callback())
  while dead ~= 0 do
    registered[dead or 0] = nil
    dead = tonumber(C.ddp_take_dead_callback())
  end
end

--- Calls `attach` with a new number, and keeps the callback under it unless that raises.
---@param callback ddp.Callback
---@param attach fun(number: integer)
---@return integer number
function callbacks.add(callback, attach)
  callbacks.sweep()
  last_number = last_number + 1
  local number = last_number
  attach(number)
  registered[number] = callback
  return number
end

---@param number integer
---@return ddp.Callback
function callbacks.get(number)
  return registered[number]
end

return callbacks
