--- The data-parallel wrapper.
---
--- Wrapping gives every rank rank 0's parameters and buffers. From then on gradient sync belongs to the parameters
--- and to backward, whichever way the model is entered. So the wrapper is only a proxy for its module: calls, methods
--- and fields are the module's, and names gain no prefix.
local ModuleList = require("ddp.nn.layers.module_list")
local Replicated = require("ddp.parallel.replicated")
local arguments = require("ddp.internal.arguments")
local autocast = require("ddp.tensor.autocast")
local call_site = require("ddp.internal.call_site")
local checks = require("ddp.internal.checks")
local consistency = require("ddp.data.consistency")
local conversion = require("ddp.nn.conversion")
local errors = require("ddp.internal.errors")
local groups = require("ddp.dist.groups")
local input_device = require("ddp.parallel.input_device")
local input_split = require("ddp.parallel.input_split")
local operators = require("ddp.internal.operators")
local registry = require("ddp.nn.registry")
local sharding = require("ddp.parallel.sharding")
local shards = require("ddp.optim.shards")
local unwind = require("ddp.internal.unwind")
local wrapping = require("ddp.nn.wrapping")

local C = require("ddp.internal.native").C

local OPTIONS = { "bucket_cap_mb", "group", "gradient_dtype", "check_replicas", "autocast", "shard" }
local DEFAULT_BUCKET_MB = 25
local LARGEST_BUCKET_MB = 2 ^ 20

---@class ddp.nn.DDP: ddp.nn.Module
---@field module ddp.nn.Module
local methods = {}

--- The key under which a wrapper gives its ddp.parallel.Replicated, or false in a world of one.
local REPLICATED = {}

--- The models that are inside no_sync, and the groups that are inside join.
local paused, joining = {}, {}

---@param self any
---@param method string
---@return ddp.parallel.Replicated|false
local function replicated_of(self, method)
  if type(self) ~= "table" or self[REPLICATED] == nil then
    errors.raise("%s is a method of nn.DDP: call it with a colon, as in model:%s(...)", method, method)
  end
  return not C.ddp_job_is_solo() and self[REPLICATED]
end

local function resume_sync()
  paused[#paused] = nil
  consistency.note_no_sync()
  operators.pause_models(paused)
end

--- Calls `fn`, in which backward leaves this model's gradients on each rank. The next backward outside, or else the
--- next step or clipping, averages them.
---@param fn function
---@param ... any its arguments
---@return any ...
function methods:no_sync(fn, ...)
  local replicated = replicated_of(self, "no_sync")
  checks("no_sync"):callable("fn", fn)
  if not replicated then
    return fn(...)
  end
  paused[#paused + 1] = replicated.id
  operators.pause_models(paused)
  return unwind.finally(resume_sync, nil, fn, ...)
end

---@param group integer
---@param succeeded boolean
---@param ... any the last active rank and the results, or the error
---@return any ...
local function leave_join(group, succeeded, ...)
  joining[group] = nil
  consistency.note_join(-1)
  if not succeeded then
    unwind.resume((...))
  end
  require("ddp.parallel.after_join")(group, (...))
  return select(2, ...)
end

--- Calls `fn`, which may take more steps on some ranks than on others. A rank that is through answers the others'
--- collectives. At the end all take the last rank's wrapped models, optimisers and schedulers.
---@param fn function
---@param ... any its arguments
---@return any ...
function methods:join(fn, ...)
  local replicated = replicated_of(self, "join")
  checks("join"):callable("fn", fn)
  -- One join serves all models of a group.
  if not replicated or joining[replicated.group] then
    return fn(...)
  end
  if replicated.options.shard then
    errors.raise(
      "join: a rank that is out of data would have to go on updating its rows of a sharded model; give every rank "
        .. "equally many batches, as a loader does, or wrap the model without shard"
    )
  end
  joining[replicated.group] = true
  consistency.note_join(1)
  return leave_join(replicated.group, xpcall(require("ddp.dist.join"), unwind.note, replicated.group, fn, ...))
end

--- Gives every rank rank 0's parameters and shared buffers.
---@return self
function methods:sync_parameters()
  local replicated = replicated_of(self, "sync_parameters")
  if replicated then
    replicated:sync()
  end
  return self
end

---@param root ddp.nn.Record
---@param replicated ddp.parallel.Replicated|false
---@param autocasts boolean
---@param call function a function of input_split
---@return ddp.nn.WrapperEvents
local function events_for(root, replicated, autocasts, call)
  local events = { replicated = replicated }
  local device = false ---@type string|false
  local conversions_seen, made_seen = -1, registry.made

  -- A member put in a plain table triggers no assignment, so search whenever any module or parameter has been made.
  local function look_for_members(...)
    if made_seen ~= registry.made then
      made_seen = registry.made
      registry.poll()
    end
    return ...
  end

  function events.enter(proceed, module, ...)
    look_for_members()
    if Replicated.pending[replicated] then
      Replicated.send_pending()
    end
    if conversions_seen ~= registry.conversions then
      device, conversions_seen = input_device.device_of(root), registry.conversions
    end
    if autocasts then
      return look_for_members(autocast.for_model(events, call, proceed, module, input_device.move(device, ...)))
    end
    return look_for_members(call(proceed, module, input_device.move(device, ...)))
  end

  function events.members_changed(record, only_buffers)
    conversions_seen = only_buffers and device and conversions_seen or -1
    if replicated and only_buffers then
      replicated:update_buffers(record)
    elseif replicated then
      replicated:update()
    end
  end

  function events.reset_begins()
    if replicated and not C.ddp_job_is_solo() then
      operators.watch_reset(replicated.group)
    end
  end

  function events.reset_ends()
    if replicated and not C.ddp_job_is_solo() then
      call_site.run(operators.share_reset, replicated.group)
    end
  end

  if replicated and replicated.options.shard == "parameters" then
    local enter = events.enter
    function events.enter(...)
      return sharding.run_in("model", enter, ...)
    end
    function events.around_reset(...)
      return sharding.run_in("reset", ...)
    end
  end

  return events
end

---@param record ddp.nn.Record
---@return ddp.parallel.Replicated|false
local function replicated_in(record)
  return record.wrapper and record.wrapper.events.replicated or false
end

---@param key any
local function refuse_new_module(key)
  if key == "module" then
    errors.raise("nn.DDP: the wrapped module cannot be replaced; wrap the new one")
  end
end

---@param text string how the module prints
---@return string
local function described(text)
  return ("DDP(\n  (module): %s\n)"):format((text:gsub("\n", "\n  ")))
end

---@param record ddp.nn.Record
---@return ddp.nn.DDP
local function proxy_for(record)
  local module = record.module
  return setmetatable({}, {
    delegates = { { module = module }, methods, module },
    __index = function(_, key)
      if key == "module" then
        return module
      elseif key == REPLICATED then
        return replicated_in(record)
      end
      return methods[key] or module[key]
    end,
    __newindex = function(_, key, value)
      refuse_new_module(key)
      module[key] = value
    end,
    __call = function(_, ...)
      return module(...)
    end,
    __tostring = function()
      return described(tostring(module))
    end,
  })
end

--- `#` and ipairs see only a table's own entries, so a list is its own wrapper, unless it uses a name of the wrapper's.
---@param record ddp.nn.Record
---@return ddp.nn.DDP
local function wrapper_for(record)
  local module = record.module --[[@as ddp.nn.DDP]]
  if module[REPLICATED] ~= nil then
    return module
  end
  local is_list = (#module > 0 or module:is_a(ModuleList)) and type(module.module) == "nil"
  for name in pairs(methods) do
    is_list = is_list and type(module[name]) == "nil"
  end
  if not is_list then
    return proxy_for(record)
  end
  local metatable = getmetatable(module) ---@type any
  local fields, assign, module_text = metatable.__index, metatable.__newindex, metatable.__tostring
  metatable.delegates = { { module = module }, methods, fields }
  function metatable.__index(_, key)
    if key == "module" then
      return module
    elseif key == REPLICATED then
      return replicated_in(record)
    end
    return methods[key] or fields[key]
  end
  function metatable.__newindex(_, key, value)
    refuse_new_module(key)
    assign(module, key, value)
  end
  function metatable.__tostring(_)
    return described(module_text(module))
  end
  return module
end

--- DDP(module, bucket_cap_mb = 25, group?, gradient_dtype?, check_replicas = true, autocast = false, shard = false):
--- makes backward average a model's gradients over the ranks. All ranks of the group call it, with the same model, and
--- take rank 0's weights. Small gradients travel together, in buckets of up to `bucket_cap_mb`, and as "bfloat16" or
--- "float16" if that is the `gradient_dtype`. With `autocast = "bfloat16"`, every method of the model runs under
--- ddp.autocast. `shard = "optimizer"` splits the optimiser's state over the ranks, "gradients" also the gradients, and
--- "parameters" also the parameters.
---@param module ddp.nn.Module
---@param ... any
---@return ddp.nn.DDP
return function(module, ...)
  local check, record = checks("nn.DDP"), registry.record_of(module)
  check:that("module", module, record, "a module")
  ---@cast record ddp.nn.Record
  local megabytes, group, dtype, checks_replicas, precision, level = arguments.parse("nn.DDP", OPTIONS, ...)
  local autocasts = precision ~= nil and autocast.is_asked_by("nn.DDP", "autocast", precision)
  local options = {
    bucket_cap_mb = check:number("bucket_cap_mb", megabytes, 0, LARGEST_BUCKET_MB, DEFAULT_BUCKET_MB),
    gradient_dtype = dtype == nil and "float64" or check:choice("gradient_dtype", dtype, { "bfloat16", "float16" }),
    check_replicas = check:boolean("check_replicas", checks_replicas, true),
    autocast = autocasts and "bfloat16",
  }
  groups.id("nn.DDP", group)
  options.shard = sharding.checked_level(check, level, group)
  if options.shard then
    group = nil -- It has all ranks.
  else
    conversion.refuse_meta("nn.DDP", record)
  end
  sharding.advise(options.shard)
  local replicated = (group and group:size() or C.ddp_job_size()) > 1 and Replicated.new(record, group, options)
  if replicated then
    require("ddp.parallel.before_step")
    shards.are_used = shards.are_used or options.shard ~= false
  elseif group then
    Replicated.unshared[record], Replicated.changes = true, Replicated.changes + 1
  end
  local call = groups.size(group) < C.ddp_job_size() and input_split.refuse or input_split.call
  wrapping.attach(record.module, events_for(record, replicated, autocasts, call))
  return wrapper_for(record)
end
