--- Lets Ctrl-C stop the user's code.
---
--- It arrives through a hook, which compiled loops ignore. So every chunk that is not the library's stays in LuaJIT's
--- interpreter. The library is compiled as ever: its own loops end, and its traces stop at the user's code.
local errors = require("ddp.internal.errors")
local terminal = require("ddp.tools.repl.terminal")

local LIBRARY = errors.LIBRARY

local interrupts = { clear = terminal.clear_interrupt }

---@param chunk any what a loader returned
---@param ... any
---@return any chunk
---@return any ...
local function interpreted(chunk, ...)
  local origin = type(chunk) == "function" and debug.getinfo(chunk, "S")
  if origin and origin.what ~= "C" and origin.source:sub(1, #LIBRARY) ~= LIBRARY then
    jit.off(chunk, true)
  end
  return chunk, ...
end

---@param loader function
---@return function
local function interpreting(loader)
  return function(...)
    return interpreted(loader(...))
  end
end

--- As xpcall. Ctrl-C raises only in here: the prompt also runs bits of the user's chunks, where nothing would catch it.
---@param fn function
---@param handler function
---@return boolean succeeded
---@return any result
function interrupts.xpcall(fn, handler)
  terminal.allow_interrupts(true)
  local succeeded, result = xpcall(fn, handler)
  terminal.allow_interrupts(false)
  return succeeded, result
end

--- Call it before any of the user's code is loaded.
function interrupts.catch()
  for _, name in ipairs({ "load", "loadstring", "loadfile" }) do
    rawset(_G, name, interpreting(_G[name]))
  end
  rawset(_G, "dofile", function(path)
    local chunk, problem = loadfile(path)
    return (chunk or error(problem, 0))()
  end)
  package.loaders[2] = interpreting(package.loaders[2])
  terminal.catch_interrupts(LIBRARY)
end

return interrupts
