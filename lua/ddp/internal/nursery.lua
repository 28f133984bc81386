--- Gives up the references of handles that have died.
---
--- A finalizer runs only after a sweep of the whole heap. So a young handle has none: it is in a weak table, which a
--- minor collection clears too, and its pointer is kept beside that. It gets a finalizer when it becomes old.
local ffi = require("ffi")
local native = require("ddp.internal.native")

local C = native.C
local is_due = C.ddp_memory_collection_flag()

local nursery = {}

--- So many new handles call for a collection, however little memory their values take.
local HANDLES_PER_COLLECTION = 4096

local Pointers, WEAK_VALUES = ffi.typeof("ddp_tensor *[?]"), { __mode = "v" }

local handles, count = setmetatable({}, WEAK_VALUES), 0
local capacity, due_at = 2 * HANDLES_PER_COLLECTION, HANDLES_PER_COLLECTION
---@type any
local pointers = Pointers(capacity)

local RELEASED_AT_ONCE = 256
---@type any
local dead = Pointers(RELEASED_AT_ONCE)

--- Handles that gave up their reference early. They must live until a sweep has seen that.
local freed = {}

--- A finalizer can run between any two lines, and must then leave the lists alone.
local is_busy = false

---@param tensor any
local function release(tensor)
  local pointer = tensor.impl
  tensor.impl = nil
  C.ddp_tensor_release(pointer)
end

---@param slots integer
local function resize(slots)
  local resized = Pointers(slots)
  ffi.copy(resized, pointers, count * ffi.sizeof("ddp_tensor *"))
  pointers, capacity = resized, slots
end

local function request_collection()
  is_due[0], due_at = true, count + HANDLES_PER_COLLECTION
  if due_at > capacity then
    resize(2 * due_at)
  end
end

--- Takes charge of a new handle's reference.
---@param tensor any
function nursery.add(tensor)
  if is_busy then
    ffi.gc(tensor, release)
    return
  end
  is_busy = true
  if count == due_at then
    request_collection()
  end
  pointers[count], handles[count + 1] = tensor.impl, tensor
  count = count + 1
  is_busy = false
end

--- Gives up the reference now. Any later use of the handle is an error.
---@param tensor any
function nursery.free(tensor)
  freed[#freed + 1] = tensor
  release(tensor)
end

--- Releases the tensors whose handles a collection has found dead.
---@param are_old boolean whether the others leave the nursery
function nursery.sweep(are_old)
  if is_busy then
    return
  end
  is_busy = true
  local kept, dead_count = 0, 0
  for slot = 1, count do
    local tensor = handles[slot]
    if not tensor then
      dead[dead_count], dead_count = pointers[slot - 1], dead_count + 1
      if dead_count == RELEASED_AT_ONCE then
        C.ddp_tensors_release(dead, dead_count)
        dead_count = 0
      end
    elseif are_old then
      handles[slot] = nil
      ffi.gc(tensor, release)
    else
      handles[slot] = nil
      pointers[kept], handles[kept + 1] = tensor.impl, tensor
      kept = kept + 1
    end
  end
  C.ddp_tensors_release(dead, dead_count)
  for position = #freed, 1, -1 do
    freed[position] = nil
  end
  count, due_at = kept, kept + HANDLES_PER_COLLECTION
  -- A collection goes through all the slots of a weak table, also the empty ones.
  if are_old and capacity > 4 * HANDLES_PER_COLLECTION then
    handles = setmetatable({}, WEAK_VALUES)
    resize(2 * HANDLES_PER_COLLECTION)
  elseif due_at > capacity then
    resize(2 * due_at)
  end
  is_busy = false
end

--- Sweeps, and leaves a dead object whose finalizer does so again: after each of Lua's own collections.
---@param previous userdata? the last such object
local function after_full_collection(previous)
  nursery.sweep(previous ~= nil)
  local proxy = newproxy(previous or true)
  getmetatable(proxy).__gc = after_full_collection
end
after_full_collection()

--- Its finalizer runs when the state is closed, which is too late to give the young handles theirs.
nursery.closer = ffi.gc(ffi.new("char[1]"), function()
  for _, tensor in next, handles do
    nursery.free(tensor)
  end
  nursery.sweep(false)
end)

return nursery
