-- Moves tensors at random through every kind of Lua reference, between minor, incremental and full collections, and
-- checks that each one that can be reached is whole. usage: random_heap.lua SEED STEPS
local ddp = require("ddp")
local ffi = require("ffi")
local memory = require("ddp.internal.memory")

local SEED, STEPS, CELLS = tonumber(arg[1]), tonumber(arg[2]), 60
math.randomseed(SEED)
local random = math.random

-- With a large old heap, the young stay young for many collections.
local ballast = ffi.new("char[?]", 2 ^ 22)

-- A cell is { get = function, set = function }, and holds a leaf or another cell in a way of its own.
local function cell_in(holder, key)
  return {
    get = function()
      return holder()[key]
    end,
    set = function(value)
      holder()[key] = value
    end,
  }
end

local function cell_of_attached(object, attach, attached)
  return {
    get = function()
      return attached(object).held
    end,
    set = function(value)
      attach(object, { held = value })
    end,
  }
end

local KINDS = {
  function()
    local fields = {}
    return cell_in(function()
      return fields
    end, random(2) == 1 and 1 or "key" .. random(1e9))
  end,
  function()
    local key, weak = {}, setmetatable({}, { __mode = "k" })
    return cell_in(function()
      return weak
    end, key)
  end,
  function()
    local proxy = newproxy(true)
    return cell_in(function()
      return getmetatable(proxy)
    end, "held")
  end,
  function()
    return cell_of_attached({}, setmetatable, getmetatable)
  end,
  function()
    return cell_of_attached(newproxy(), debug.setmetatable, getmetatable)
  end,
  function()
    return cell_of_attached(loadstring("return " .. random(1e9)), setfenv, getfenv)
  end,
  function()
    local held
    local function get()
      return held
    end
    if random(4) == 1 then
      memory.collect_young() -- While the upvalue is open.
    end
    return {
      get = get,
      set = function(value)
        held = value
      end,
    }
  end,
  function()
    local resume = coroutine.wrap(function(held)
      while true do
        local value = coroutine.yield(held)
        held = value or held
        if random(20) == 1 then
          memory.collect_young()
        end
      end
    end)
    return { get = resume, set = resume }
  end,
  function() -- An open upvalue of a coroutine that nothing refers to.
    jit.off(true, true) -- Debian 12's LuaJIT by itself loses a value that a trace stores here.
    return coroutine.wrap(function()
      local held
      coroutine.yield({
        get = function()
          return held
        end,
        set = function(value)
          held = value
        end,
      })
    end)()
  end,
}

local made = 0
local function new_leaf()
  made = made + 1
  local tensor = ddp.full({ 3 }, made, { device = "cpu" })
  return { tensor = tensor, id = tensor.id, number = made, text = "leaf " .. made }
end

local function new_value(depth)
  if depth == 0 then
    return new_leaf()
  end
  local cell = KINDS[random(#KINDS)]()
  cell.set(new_value(depth - 1))
  return cell
end

local function check(value)
  while value.get do
    value = value.get()
  end
  assert(value.tensor.id == value.id and value.tensor:sum():item() == 3 * value.number, "a tensor has changed")
  assert(value.text == "leaf " .. value.number, "a string has changed")
end

local roots, seen_weakly = {}, setmetatable({}, { __mode = "v" })
for place = 1, CELLS do
  roots[place] = new_value(1)
end

local ACTIONS = {
  function(place)
    roots[place] = new_value(random(3))
  end,
  function(place)
    roots[place].set(new_value(random(0, 2)))
  end,
  function(place) -- From one holder to another, so that only the second has it.
    local other = roots[random(CELLS)]
    local moved = other.get()
    other.set(new_leaf())
    roots[place].set(moved)
  end,
  function(place)
    seen_weakly[place] = new_leaf()
    local found = random(CELLS)
    roots[place].set(seen_weakly[found] or new_leaf())
  end,
  function(place) -- A finalizer brings a leaf back.
    local leaf = new_leaf()
    local function finalize()
      seen_weakly[place] = leaf
    end
    if random(2) == 1 then
      getmetatable(newproxy(true)).__gc = finalize
    else
      ffi.gc(ffi.new("int[1]"), finalize)
    end
  end,
  function(place)
    check(roots[place])
  end,
  memory.collect_young,
}

local function run()
  for step = 1, STEPS do
    ACTIONS[random(#ACTIONS)](random(CELLS))
    if step % 700 < 60 then
      collectgarbage("step", 10)
    elseif step % 2999 == 0 then
      collectgarbage()
    elseif step % 500 == 0 then
      for place = 1, CELLS do
        check(roots[place])
      end
    end
  end
end
run()

roots = {}
jit.flush()
for _ = 1, 3 do
  collectgarbage()
end
print(ffi.sizeof(ballast) > 0 and ddp.memory_stats("cpu").allocated_bytes)
