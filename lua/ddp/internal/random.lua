--- The random streams of tensors and of math.random. engine/core/random.h says how ranks share them.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ffi = require("ffi")
local operators = require("ddp.internal.operators")
local unwind = require("ddp.internal.unwind")

local C = require("ddp.internal.native").C

local random = {}

local State = ffi.typeof("ddp_random_state")
local seed_math = math.randomseed

-- LuaJIT keeps the generator in an upvalue of this function. The engine must let go of it before Lua frees it.
local _, generator = debug.getupvalue(seed_math, 1)
assert(type(generator) == "userdata", "ddp must be loaded before math.randomseed is replaced")
random.attachment = ffi.gc(ffi.cast("ddp_math_generator *", generator), function()
  C.ddp_random_attach_math(nil)
end)
C.ddp_random_attach_math(random.attachment)

--- The engine must tell a seed from a draw, to know whether ranks that differ have used different numbers yet.
---@param ... any
---@diagnostic disable-next-line: duplicate-set-field
function math.randomseed(...) -- luacheck: ignore 122
  checks("math.randomseed"):that("the seed", (...), pcall(seed_math, ...), "a number")
  C.ddp_random_note_math_seed()
end

--- manual_seed(seed, shared?): seeds the draws of tensors and math.random. All ranks share one stream, but after a
--- batch of the rank's own each draws tensors from its own. `shared = true` or `false` fixes that choice.
---@param ... any
function random.manual_seed(...)
  local seed, shared = arguments.parse("manual_seed", { "seed", "shared" }, ...)
  operators.manual_seed(seed, shared)
  math.randomseed(tonumber(seed) or seed:item())
end

--- Takes one draw from a generator, as the seed of something that has a seed of its own.
---@param source ddp.Generator
---@return integer
function random.seed_from(source)
  return operators.randint(0, 2 ^ 52, {}, { device = "cpu", generator = source }):item()
end

---@return any # a ddp_random_state
function random.save()
  local state = State()
  C.ddp_random_save(state)
  return state
end

---@param state any from `save`
function random.restore(state)
  C.ddp_random_restore(state)
end

--- Calls `fn(...)`, whose draws and seeds leave the script's streams alone.
---@param fn function
---@param ... any
---@return any ...
function random.aside(fn, ...)
  local outer = State()
  C.ddp_random_begin_scope(outer)
  return unwind.finally(C.ddp_random_end_scope, outer, fn, ...)
end

return random
