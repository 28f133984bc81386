--- A rank's random state: the engine's stream, which serves every device, and that of math.random.
local ffi = require("ffi")

local C = require("ddp.internal.native").C

local random = {}

local MATH_STATE_BYTES = 32
local draw, seed = math.random, math.randomseed

--- LuaJIT keeps the state of math.random in that function's upvalue. Nil if a test draw shows that this build does not.
---@return ffi.cdata*?
local function math_state()
  local _, upvalue = debug.getupvalue(draw, 1)
  if type(upvalue) ~= "userdata" or debug.getinfo(draw, "S").what ~= "C" then
    return nil
  end
  local state = ffi.cast("char *", upvalue)
  local before, first = ffi.string(state, MATH_STATE_BYTES), draw()
  ffi.copy(state, before, MATH_STATE_BYTES)
  local is_repeated = draw() == first
  ffi.copy(state, before, MATH_STATE_BYTES)
  return is_repeated and state or nil
end

-- The compiler does not know that drawing and copying touch the same memory.
jit.off(math_state)

---@return table
function random.capture()
  local stream, state = ffi.new("ddp_random_stream"), math_state() ---@type any, ffi.cdata*?
  C.ddp_random_save(stream)
  return {
    key = ffi.string(ffi.new("uint64_t[1]", stream.key), 8),
    draws = tonumber(stream.draws),
    rank = stream.rank,
    math = state and ffi.string(state, MATH_STATE_BYTES),
  }
end

---@param saved table
---@param is_new_rank boolean whether `saved` is that of another rank
function random.restore(saved, is_new_rank)
  local key, state = ffi.new("uint64_t[1]"), saved.math and math_state()
  ffi.copy(key, saved.key, 8)
  C.ddp_random_resume(ffi.new("ddp_random_stream", key[0], saved.draws, saved.rank))
  if state then
    ffi.copy(state, saved.math, MATH_STATE_BYTES)
    if is_new_rank then
      seed(draw() + C.ddp_job_rank())
    end
  end
end

return random
