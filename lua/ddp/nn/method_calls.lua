--- The one path that every call of a user-defined method takes.
---
--- A method is replaced by an interceptor when it is defined. On a module that is not tracked, which is one without
--- hooks or computed fields, that only passes the call on. A tracked module knows whether one of its methods is
--- running, and so whether a call comes from outside. A wrapper knows the same of its whole model, so calls within that
--- cost nothing extra.
local computed_fields = require("ddp.nn.computed_fields")
local errors = require("ddp.internal.errors")
local registry = require("ddp.nn.registry")
local tree = require("ddp.nn.tree")
local unwind = require("ddp.internal.unwind")

local method_calls = {}

--- While the profiler is on: `run(record, fn, ...)` makes each call into a module that is not its `current` one.
---@type { run: function, current: ddp.nn.Record? }|false
method_calls.observer = false

local RECORD = registry.RECORD
local LIBRARY = errors.LIBRARY

--- The names of nn.Module's own methods. A class may override them, but they do not count as entering the model.
local built_in = {}

--- For each module that has reset hooks, when it got the first.
local reset_listeners = setmetatable({}, { __mode = "k" })
local listeners_seen = 0

---@param name string
function method_calls.declare_built_in(name)
  built_in[name] = true
end

---@param name string
---@return boolean
function method_calls.is_built_in(name)
  return built_in[name] == true
end

---@param name any
---@return boolean
function method_calls.is_reset(name)
  return type(name) == "string" and name:sub(1, 5) == "reset"
end

---@param record ddp.nn.Record
function method_calls.update_tracking(record)
  record.is_tracked = #record.hooks.before + #record.hooks.after > 0
    or rawget(record.fields, computed_fields.KEY) ~= nil
end

--- Lists of hooks are replaced, never changed, so a hook may remove itself.
---@param record ddp.nn.Record
---@param moment "before"|"after"|"reset"
---@param hook function
---@return { remove: fun() }
function method_calls.add_hook(record, moment, hook)
  local function entry(...)
    return hook(...)
  end
  local function rebuild(added)
    local hooks = {}
    for _, other in ipairs(record.hooks[moment]) do
      hooks[#hooks + 1] = other ~= entry and other or nil
    end
    hooks[#hooks + 1] = added
    record.hooks[moment] = hooks
    method_calls.update_tracking(record)
  end
  rebuild(entry)
  if moment == "reset" and not reset_listeners[record] then
    listeners_seen = listeners_seen + 1
    reset_listeners[record] = listeners_seen
  end
  return {
    remove = function()
      rebuild(nil)
    end,
  }
end

--- Gives the copy of a module the hooks of its source.
---@param source ddp.nn.Record
---@param copy ddp.nn.Record
function method_calls.copy_hooks(source, copy)
  for moment, hooks in pairs(source.hooks) do
    for _, hook in ipairs(hooks) do
      method_calls.add_hook(copy, moment, hook)
    end
  end
  method_calls.update_tracking(copy)
end

---@param ... any
---@return table
local function pack(...)
  return { n = select("#", ...), ... }
end

--- Runs a method between the forward hooks. A hook that returns nothing changes nothing.
---@param record ddp.nn.Record
---@param name string
---@param method function
---@param ... any
---@return any ...
local function run_with_hooks(record, name, method, ...)
  local module, before, after = record.module, record.hooks.before, record.hooks.after
  if name == "forward" then
    computed_fields.before_forward(record)
  end
  if #before + #after == 0 then
    return method(module, ...)
  end
  local args = { ... }
  for _, hook in ipairs(before) do
    local changed = hook(module, args, name)
    if changed ~= nil then
      args = type(changed) == "table" and getmetatable(changed) == nil and changed or { changed }
    end
  end
  local results = pack(method(module, unpack(args, 1, table.maxn(args))))
  for _, hook in ipairs(after) do
    local changed = pack(hook(module, args, results[1], name, unpack(results, 2, results.n)))
    for position = 1, changed.n do
      if changed[position] ~= nil then
        results[position], results.n = changed[position], math.max(results.n, position)
      end
    end
  end
  return unpack(results, 1, results.n)
end

--- Runs a reset method, and then the reset hooks of its module and of those above it.
---@param record ddp.nn.Record
---@param name string
---@param method function
---@param after function? runs after the method, and again after any hooks
---@param ... any
---@return any ...
local function reset_with_hooks(record, name, method, after, ...)
  local results = pack(method(record.module, ...))
  if after then
    after()
  end
  local listeners = {}
  for listener in pairs(reset_listeners) do
    if #listener.hooks.reset > 0 then
      tree.traverse(listener, function(below)
        listeners[#listeners + 1] = below == record and listener or nil
      end)
    end
  end
  table.sort(listeners, function(first, second)
    return reset_listeners[first] < reset_listeners[second]
  end)
  for _, listener in ipairs(listeners) do
    for _, hook in ipairs(listener.hooks.reset) do
      hook(record.module, name)
    end
  end
  if after and #listeners > 0 then
    after()
  end
  return unpack(results, 1, results.n)
end

---@param record ddp.nn.Record
---@param _ string
---@param method function
---@param ... any
---@return any ...
local function run_plainly(record, _, method, ...)
  return method(record.module, ...)
end

---@param place { running: string|false }
---@param outer string|false
---@param succeeded boolean
---@param ... any
---@return any ...
local function leave(place, outer, succeeded, ...)
  place.running = outer
  if not succeeded then
    unwind.resume((...))
  end
  return ...
end

--- Calls `fn` with `place`, a record or a wrapper, marked as running the method `name`.
---@param place { running: string|false }
---@param name string
---@param fn function
---@param ... any
---@return any ...
local function run_inside(place, name, fn, ...)
  local outer = place.running
  place.running = name
  return leave(place, outer, xpcall(fn, unwind.note, ...))
end

---@param record ddp.nn.Record
---@param name string
---@param method function
---@param ... any
---@return any ...
local function run_reset(record, name, method, ...)
  local wrapper = record.wrapper
  if not wrapper or wrapper.resetting.running then
    return reset_with_hooks(record, name, method, nil, ...)
  end
  local events, place = wrapper.events, wrapper.resetting
  events.reset_begins()
  if events.around_reset then
    return events.around_reset(run_inside, place, name, reset_with_hooks, record, name, method, events.reset_ends, ...)
  end
  return run_inside(place, name, reset_with_hooks, record, name, method, events.reset_ends, ...)
end

---@param record ddp.nn.Record
---@param name string
---@param method function
---@param ... any
---@return any ...
local function run_tracked(record, name, method, ...)
  local is_reset = method_calls.is_reset(name)
  -- An override that calls its parent's reset is one reset, not two.
  if record.running and (record.running == name or not is_reset) then
    return method(record.module, ...)
  end
  local run = is_reset and run_reset or built_in[name] and run_plainly or run_with_hooks
  return run_inside(record, name, run, record, name, method, ...)
end

--- A new module may sit unseen in a plain table of a wrapped model, and must have rank 0's values before it computes.
---@param record ddp.nn.Record
local function notice_first_call(record)
  record.is_fresh = false
  if registry.wrappers > 0 and not record.wrapper then
    registry.poll()
  end
end

---@param name string
---@param method function
---@return function
local function intercept(name, method)
  -- Reset hooks may sit above the module, and `init` may add hooks while it runs.
  local is_always_tracked = name == "init" or method_calls.is_reset(name)
  local takes_self = debug.getlocal(method, 1) == "self"
  local function interceptor(...)
    local self = ...
    local record = type(self) == "table" and self[RECORD]
    if record then
      local observer = method_calls.observer
      if observer and observer.current ~= record and not is_always_tracked and not built_in[name] then
        return observer.run(record, interceptor, ...)
      end
      if record.is_fresh and not is_always_tracked and not built_in[name] then
        notice_first_call(record)
      end
      local wrapper = record.wrapper
      if wrapper and not wrapper.running and not built_in[name] then
        return run_inside(wrapper, name, wrapper.events.enter, interceptor, record.module, select(2, ...))
      elseif is_always_tracked or record.is_tracked then
        return run_tracked(record, name, method, select(2, ...))
      end
    elseif takes_self and type(self) ~= "table" then
      errors.raise("%s is a method: call it with a colon, as in model:%s(...)", name, name)
    end
    return method(...)
  end
  return interceptor
end

---@param fn function
---@param folder string
---@return boolean
local function is_defined_in(fn, folder)
  return debug.getinfo(fn, "S").source:sub(1, #folder) == folder
end

--- What a class stores for a method. Of the layers' own methods, only `init`, `forward` and resets are intercepted.
---@param name string
---@param method function
---@return function
function method_calls.intercept_method(name, method)
  if
    is_defined_in(method, LIBRARY .. "nn/")
    and name ~= "init"
    and name ~= "forward"
    and not method_calls.is_reset(name)
  then
    return method
  end
  return intercept(name, method)
end

--- What a module stores for a function in a field. One such as F.relu is no method, and keeps its identity.
---@param name string
---@param fn function
---@return function
function method_calls.intercept_field(name, fn)
  if is_defined_in(fn, LIBRARY) or is_defined_in(fn, "=[C]") then
    return fn
  end
  return intercept(name, fn)
end

--- The modules below `record` that have the method `name` themselves, parents first.
---@param record ddp.nn.Record
---@param name string
---@param found ddp.nn.Module[]
---@param seen table<ddp.nn.Record, boolean>
---@return ddp.nn.Module[]
local function modules_with(record, name, found, seen)
  seen[record] = true
  for _, child in ipairs((tree.own(record, "module"))) do
    local below = assert(registry.record_of(child))
    if not seen[below] then
      if type(rawget(below.fields, name) or below.class[name]) == "function" then
        found[#found + 1] = below.module
      end
      modules_with(below, name, found, seen)
    end
  end
  return found
end

--- A reset method for a module that lacks it: it calls those of all submodules. Nil if none has one.
---@param record ddp.nn.Record
---@param name string
---@return function?
function method_calls.delegate_reset(record, name)
  if #modules_with(record, name, {}, {}) == 0 then
    return nil
  end
  return function(self, ...)
    for _, module in ipairs(modules_with(tree.record(self, name), name, {}, {})) do
      module[name](module, ...)
    end
  end
end

return method_calls
