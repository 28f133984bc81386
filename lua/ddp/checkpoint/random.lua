--- A rank's random state in a file: the engine's streams, which serve every device, and math.random's.
local ffi = require("ffi")
local host_collectives = require("ddp.dist.host_collectives")
local streams = require("ddp.internal.random")

local C = require("ddp.internal.native").C

local random = {}

local KEY_BYTES, MATH_BYTES = 8, ffi.sizeof("ddp_math_generator") or 0

---@param stream any a ddp_random_stream
---@return string key
---@return number? draws
local function stream_fields(stream)
  return ffi.string(stream, KEY_BYTES), tonumber(stream.draws)
end

---@param stream any a ddp_random_stream
---@param key string
---@param draws integer
local function set_stream(stream, key, draws)
  ffi.copy(stream, key, KEY_BYTES)
  stream.draws = draws
end

---@return table
function random.capture()
  local state = streams.save()
  local is_aside = state.scope ~= C.DDP_RANDOM_SCRIPT
  local saved = {
    rank = state.rank,
    sharing = tonumber(state.sharing),
    follows_own_batch = state.follows_own_batch,
    recent_own_draws = tonumber(state.recent_own_draws),
    math = ffi.string(is_aside and state.script_math or state.math, MATH_BYTES),
    side_math = ffi.string(is_aside and state.math or state.side_math, MATH_BYTES),
  }
  saved.key, saved.draws = stream_fields(state.shared)
  saved.own_key, saved.own_draws = stream_fields(state.own)
  saved.side_key, saved.side_draws =
    stream_fields(state.scope == C.DDP_RANDOM_LOCAL and state.local_stream or state.side)
  return saved
end

--- Whether the fields that a file has are what `restore` can use.
---@param saved table
---@return boolean
function random.is_valid(saved)
  local is_valid = saved.rank % 1 == 0 and math.abs(saved.rank) < 2 ^ 31
  for _, name in ipairs({ "draws", "own_draws", "side_draws", "recent_own_draws", "sharing" }) do
    local count = saved[name] or 0
    is_valid = is_valid and type(count) == "number" and count % 1 == 0 and count >= 0
  end
  for name, bytes in next, { key = 8, own_key = 8, side_key = 8, math = MATH_BYTES, side_math = MATH_BYTES } do
    is_valid = is_valid and (saved[name] == nil or (type(saved[name]) == "string" and #saved[name] == bytes))
  end
  return is_valid and (saved.sharing or 0) <= C.DDP_RANDOM_OWN
end

--- A collective.
---@param saved table this rank's, or on more ranks than saved the file, another's
---@param is_new_rank boolean whether it is another's
function random.restore(saved, is_new_rank)
  local state = streams.save()
  local math_now = ffi.string(state.scope == C.DDP_RANDOM_SCRIPT and state.math or state.script_math, MATH_BYTES)
  local all = host_collectives.gather_values("checkpoint.load", { saved.key, saved.draws, saved.math, math_now })

  -- A file of version 1 has one stream for each rank, and a rank of -1 if they shared it. Rank 0's was one process's.
  local shared = saved.sharing and { saved.key, saved.draws } or all[1]
  set_stream(state.shared, shared[1], shared[2])
  set_stream(state.own, saved.own_key or saved.key, saved.own_draws or saved.draws)
  if saved.side_key then
    set_stream(state.side, saved.side_key, saved.side_draws or 0)
  end
  state.rank, state.sharing = saved.rank, saved.sharing or saved.rank < 0 and C.DDP_RANDOM_SHARED or 0
  state.follows_own_batch, state.recent_own_draws = saved.follows_own_batch == true, saved.recent_own_draws or 0
  ffi.copy(state.script_math, saved.math or math_now, MATH_BYTES)
  ffi.copy(state.side_math, saved.side_math or state.side_math, MATH_BYTES)
  C.ddp_random_resume(state)

  -- A script that keeps math.random different on each rank needs a new one for a new rank.
  for _, other in ipairs(is_new_rank and all or {}) do
    if other[3] ~= all[1][3] or other[4] ~= all[1][4] then
      math.randomseed(math.random() + C.ddp_job_rank())
      break
    end
  end
end

return random
