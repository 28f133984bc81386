--- Loads this rank's part of a checkpoint into the script's objects. Either all ranks load everything, or none changes.
local LRScheduler = require("ddp.optim.lr_scheduler.scheduler")
local Loading = require("ddp.checkpoint.loading")
local Module = require("ddp.nn.module")
local Optimizer = require("ddp.optim.optimizer")
local all_or_nothing = require("ddp.checkpoint.all_or_nothing")
local codec = require("ddp.checkpoint.codec")
local discovery = require("ddp.checkpoint.discovery")
local errors = require("ddp.internal.errors")
local frozen = require("ddp.checkpoint.frozen")
local gradients = require("ddp.checkpoint.gradients")
local handle = require("ddp.internal.handle")
local modules = require("ddp.checkpoint.modules")
local optimizers = require("ddp.checkpoint.optimizers")
local random = require("ddp.checkpoint.random")
local rank_state = require("ddp.checkpoint.rank_state")
local registry = require("ddp.nn.registry")

local C = require("ddp.internal.native").C

--- Calls `action`, and prefixes the message of any error.
---@param words string
---@param action function
---@param ... any
---@return any
local function explained(words, action, ...)
  local succeeded, result = pcall(action, ...)
  if not succeeded then
    errors.raise("%s: %s", words, all_or_nothing.message(result))
  end
  return result
end

---@param value any
---@param copies table
---@return any
local function deep_copy(value, copies)
  if handle.is_tensor(value) then
    return value:detach():clone()
  elseif type(value) ~= "table" or getmetatable(value) ~= nil then
    return value
  elseif not copies[value] then
    copies[value] = {}
    for key, item in pairs(value) do
      copies[value][key] = deep_copy(item, copies)
    end
  end
  return copies[value]
end

---@class ddp.checkpoint.Plan
---@field models ddp.checkpoint.ModulePlan
---@field states { found: ddp.checkpoint.Found, saved: table }[] the objects that take a state, optimisers first
---@field dropped string[] the names of the state that is not loaded, because ranks differed in it
---@field steps function[] that cannot fail, for after the models; each may add to a list of requests
---@field group_counts table<any, integer> that optimisers will have, which their schedulers must know
---@field unchecked { path: string, value: any, state: any }[] objects that can be checked only by loading them

---@param loading ddp.checkpoint.Loading
---@param found ddp.checkpoint.Found
---@return table
local function saved_object(loading, found)
  local saved = discovery.counterpart(loading.saved.values, found)
  local form, is_module = loading.forms[saved], registry.record_of(found.value) ~= nil
  if form == nil and type(saved) ~= "nil" then
    local message = "it holds %s as a plain value, which load returns; leave that object out, and give the value to "
      .. "its load_state_dict"
    errors.raise(message, found.path)
  elseif form ~= "module" and form ~= "object" then
    errors.raise("it holds no %s, but the objects %s", found.path, discovery.paths(loading.saved.objects))
  elseif is_module ~= (form == "module") then
    errors.raise(
      "%s is %s module here, but was saved from %s",
      found.path,
      is_module and "a" or "no",
      is_module and "another object" or "one"
    )
  end
  for _, object in ipairs(is_module and loading.saved.objects or {}) do
    if object.module == saved then
      return object
    end
  end
  return is_module and { module = saved } or saved
end

--- Whether ranks differed in this plain value, or in a list that holds it.
---@param loading ddp.checkpoint.Loading
---@param found ddp.checkpoint.Found
---@return boolean
local function is_set_aside(loading, found)
  for _, difference in ipairs(loading.differences) do
    if not difference.owner and (found.path .. "."):sub(1, #difference.name + 1) == difference.name .. "." then
      return true
    end
  end
  return false
end

--- A tensor that the script gives is restored in place. Only one that is trained must fit.
---@param loading ddp.checkpoint.Loading
---@param found ddp.checkpoint.Found
local function plan_tensor(loading, found)
  local stored, tensor = discovery.counterpart(loading.saved.values, found), found.value
  local is_trained = tensor.is_parameter or (tensor.requires_grad and tensor.is_leaf)
  if is_set_aside(loading, found) then
    return
  elseif is_trained and not codec.is_stored(stored) then
    errors.raise("it holds no tensor %s", found.path)
  elseif is_trained then
    loading:plan_copy(stored, tensor)
  elseif codec.is_stored(stored) and not tensor.requires_grad and not loading.claimed[tensor.id] then
    if Loading.fits(stored, tensor) and stored.data.dtype == tensor.dtype and tensor:is_contiguous() then
      loading:plan_copy(stored, tensor)
    end
  end
end

---@param loading ddp.checkpoint.Loading
---@param plan ddp.checkpoint.Plan
---@param found ddp.checkpoint.Found
---@param saved table
local function plan_state(loading, plan, found, saved)
  local value = found.value
  if Optimizer.is_optimizer(value) then
    plan.steps[#plan.steps + 1], plan.group_counts[value] = optimizers.plan(loading, saved, value)
  elseif type(value.load_state_dict) ~= "function" then
    errors.raise("it has state_dict, but no load_state_dict")
  elseif LRScheduler.is_scheduler(value) or type((getmetatable(value) or {}).check_state) == "function" then
    local state = loading:preview(saved.state)
    value:check_state(state, plan.group_counts[value.optimizer or false])
    table.insert(plan.steps, function()
      value:load_state_dict(state)
    end)
  else
    table.insert(plan.unchecked, { path = found.path, value = value, state = saved.state })
  end
end

--- Adds the objects in the modules' fields to those that the script gives, unless they are among them.
---@param matches ddp.checkpoint.Match[]
---@param found ddp.checkpoint.Found[]
---@param saved table[] the saved object for each
local function add_held_objects(matches, found, saved)
  local is_found = {}
  for _, entry in ipairs(found) do
    is_found[entry.value] = true
  end
  for _, match in ipairs(matches) do
    local present = {}
    for _, entry in ipairs(match.saved.held and discovery.held_by(match.record) or {}) do
      present[entry.path] = entry.value
    end
    for _, object in ipairs(match.saved.held or {}) do
      local value, path = present[object.field], ("%s.%s"):format(match.path, object.field)
      if not value then
        errors.raise("it holds the state of %s, which the model lacks; give that field its object before loading", path)
      elseif not is_found[value] then
        is_found[value], saved[#found + 1], found[#found + 1] = true, object, { path = path, value = value }
      end
    end
  end
end

--- The first half of planning, which needs no tensor's values.
---@param loading ddp.checkpoint.Loading
---@param given table
---@return ddp.checkpoint.Plan
local function match_objects(loading, given)
  local plan, saved = { models = modules.plan(loading), states = {}, steps = {}, group_counts = {}, unchecked = {} }, {}
  local found, tensors = discovery.find(given, false)
  for position, entry in ipairs(found) do
    saved[position] = saved_object(loading, entry)
    if saved[position].module then
      plan.models:model(saved[position].module, entry.value[registry.RECORD], entry.path)
    end
  end
  plan.models:tie_frozen()
  add_held_objects(plan.models.matches, found, saved)
  for _, entry in ipairs(tensors) do
    plan_tensor(loading, entry)
  end
  for _, are_optimizers in ipairs({ true, false }) do
    for position, entry in ipairs(found) do
      local object = saved[position]
      local has_state = not object.module or (object.state ~= nil and entry.value.state_dict ~= Module.state_dict)
      if has_state and Optimizer.is_optimizer(entry.value) == are_optimizers then
        loading.live[object] = entry.value
        plan.states[#plan.states + 1] = not object.is_dropped and { found = entry, saved = object } or nil
      end
    end
  end
  gradients.plan(loading)
  return plan
end

--- Makes room for the tensors that are not filled in place, as members, gradients and optimisers' state are.
---@param loading ddp.checkpoint.Loading
---@param plan ddp.checkpoint.Plan
---@return ddp.checkpoint.Request[]
local function request_values(loading, plan)
  local requests, unless_live = {}, { except = loading.live }
  for _, object in ipairs(plan.states) do
    if Optimizer.is_optimizer(object.found.value) then
      optimizers.request(loading, object.saved, object.found.value, requests)
    else
      loading:request(object.saved.state, requests)
    end
  end
  for _, match in ipairs(plan.models.matches) do
    loading:request({ match.saved.fields, match.saved.initial }, requests, unless_live)
  end
  for _, entry in ipairs(gradients.sparse(loading)) do
    loading:request({ entry.rows, entry.values }, requests)
  end
  loading:request(loading.saved.values, requests, unless_live)
  return requests
end

--- The second half.
---@param loading ddp.checkpoint.Loading
---@param plan ddp.checkpoint.Plan
local function check_states(loading, plan)
  for _, object in ipairs(plan.states) do
    explained(object.found.path, plan_state, loading, plan, object.found, object.saved)
  end
  gradients.check(loading)
  plan.dropped = rank_state.check(loading)
end

--- Loads the users' own objects. If one refuses on any rank, all get back what they had.
---@param call string
---@param words string
---@param loading ddp.checkpoint.Loading
---@param unchecked { path: string, value: any, state: any }[]
local function try_objects(call, words, loading, unchecked)
  local backups = {}
  local succeeded, problem = pcall(all_or_nothing.run, call, function()
    for position, object in ipairs(unchecked) do
      backups[position] = { deep_copy(object.value:state_dict(), {}) }
      explained(words .. ": " .. object.path, object.value.load_state_dict, object.value, loading:realize(object.state))
    end
  end)
  if not succeeded then
    for position, backup in ipairs(backups) do
      pcall(unchecked[position].value.load_state_dict, unchecked[position].value, backup[1])
    end
    error(problem, 0)
  end
end

--- The saved values that are not objects, which `load` returns.
---@param loading ddp.checkpoint.Loading
---@return table
local function plain_values(loading)
  for saved in pairs(loading.forms) do
    loading.live[saved] = nil
  end
  return loading:realize(loading.saved.values)
end

---@param call string
---@param path string
---@param share ddp.checkpoint.Share
---@param given table
---@param drops_rank_state boolean
---@return table values
---@return string[] dropped
return function(call, path, share, given, drops_rank_state)
  local loading = all_or_nothing.run(call, function()
    return explained(path .. " is damaged", Loading.new, share, drops_rank_state)
  end)
  local misfit = path .. " does not fit, so nothing was loaded"
  local function check(action, ...)
    return all_or_nothing.run(call, explained, misfit, action, loading, ...)
  end
  local function fill(requests)
    all_or_nothing.run(call, share.transfer.fill, share.transfer, requests)
  end
  local plan = check(match_objects, given)
  frozen.check(call, misfit, loading)
  fill(check(request_values, plan))
  check(check_states, plan)
  -- A module with a state_dict of its own may need its new members first.
  local early, late = {}, {}
  for _, object in ipairs(plan.unchecked) do
    table.insert(registry.record_of(object.value) and late or early, object)
  end
  try_objects(call, misfit, loading, early)
  all_or_nothing.run(call, plan.models.apply, plan.models)
  fill(loading:copy_requests())
  local settled
  fill(all_or_nothing.run(call, function()
    -- A script that takes weights without their optimiser may have frozen some in order to fine-tune.
    local resumes = next(plan.group_counts) ~= nil
    for _, copy in ipairs(loading.copies) do
      if copy.target.is_parameter and copy.target:is_floating_point() then
        copy.target:requires_grad_(copy.stored.requires_grad == true and (resumes or copy.target.requires_grad))
      end
    end
    frozen.restore(loading, resumes)
    for _, object in ipairs(late) do
      object.value:load_state_dict(loading:realize(object.state))
    end
    plan.models:settle()
    local requests
    requests, settled = gradients.restore(loading)
    for _, step in ipairs(plan.steps) do
      step(requests)
    end
    return requests
  end))
  gradients.settle(settled)
  local values = all_or_nothing.run(call, plain_values, loading)
  random.restore(loading.random, C.ddp_job_rank() >= share.ranks)
  return values, plan.dropped
end
