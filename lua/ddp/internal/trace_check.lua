--- Throws away the traces that Debian 12's LuaJIT compiles wrongly, before they run.
---
--- A loop over `next` or `pairs` gets a pointer and a position in two registers. Where it wants each in the other's,
--- LuaJIT before April 2022 swaps only their lower halves, and the loop then crashes. That is rare, so the function in
--- which such a trace starts is simply left to the interpreter.
---@type any, any
local jit, util = require("jit"), require("jit.util")

local SECOND_RESULT = 16 -- The instruction HIOP.
local RAX, RDX = 0, 2

---@param trace integer
---@param position integer
---@return integer opcode
---@return integer register
local function instruction(trace, position)
  local _, opcode_and_type, _, _, register_and_slot = util.traceir(trace, position)
  return math.floor(opcode_and_type / 256), register_and_slot % 256
end

---@param trace integer
---@return boolean
local function swaps_results(trace)
  for position = 2, util.traceinfo(trace).nins do
    local opcode, register = instruction(trace, position)
    if opcode == SECOND_RESULT and register == RAX and select(2, instruction(trace, position - 1)) == RDX then
      return true
    end
  end
  return false
end

---@type function?
local started_in

---@param event string
---@param trace integer
---@param fn function
local function check(event, trace, fn)
  if event == "stop" and swaps_results(trace) then
    jit.off(started_in)
    jit.flush() -- A side trace cannot be flushed alone.
  end
  started_in = event == "start" and fn or nil
end

-- Later versions have the date in their name.
if jit.arch == "x64" and jit.version == "LuaJIT 2.1.0-beta3" then
  jit.attach(check, "trace")
end
