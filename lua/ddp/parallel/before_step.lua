--- What ranks do before a step or clipping: one message, which compares a step's settings and the gradients that may
--- differ, and finds out whether any rank has left gradients unreduced.
local Optimizer = require("ddp.optim.optimizer")
local Replicated = require("ddp.parallel.replicated")
local call_site = require("ddp.internal.call_site")
local clipping = require("ddp.nn.utils.clipping")
local consistency = require("ddp.data.consistency")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local host_collectives = require("ddp.dist.host_collectives")
local operators = require("ddp.internal.operators")
local tree = require("ddp.nn.tree")

local C = require("ddp.internal.native").C

--- The parameters of an optimiser that one group of ranks replicates. Those ranks need agree only on their settings.
--- The optimiser's unwrapped parameters come last in each subset, or else make one of the world.
---@class ddp.parallel.Subset
---@field id integer of the group of ranks
---@field parameters ddp.Tensor[]
---@field groups { index: integer, names: string[], values: table?, hash: integer }[] the optimiser's, that hold them

---@param first ddp.parallel.Subset
---@param second ddp.parallel.Subset
---@return boolean
local function has_lower_id(first, second)
  return first.id < second.id
end

---@return table<integer, boolean> # by id
local function unshared_parameters()
  local ids = {}
  for record in pairs(Replicated.unshared) do
    for _, parameter in ipairs(tree.tensors(record, "parameter")) do
      ids[parameter.id] = true
    end
  end
  return ids
end

---@param optimizer ddp.optim.Optimizer
---@return ddp.parallel.Subset[] # by ascending id, the order in which all ranks meet
local function subsets_of(optimizer)
  local known = optimizer.subset_cache
  if known and known.plans == optimizer.plans and known.changes == Replicated.changes then
    return known.subsets
  end
  local subsets, by_id, unwrapped, is_unshared = {}, {}, {}, unshared_parameters()
  for index, group in ipairs(optimizer.param_groups) do
    for _, parameter in ipairs(group.params) do
      local name, id = operators.describe_replica(parameter)
      if name and not by_id[id] then
        by_id[id] = { id = id, parameters = {}, groups = {} }
        subsets[#subsets + 1] = by_id[id]
      end
      if name then
        local groups = by_id[id].groups
        if #groups == 0 or groups[#groups].index ~= index then
          groups[#groups + 1] = { index = index, names = {}, hash = 0 }
        end
        table.insert(groups[#groups].names, name)
        table.insert(by_id[id].parameters, parameter)
      elseif not is_unshared[parameter.id] then
        unwrapped[#unwrapped + 1] = parameter
      end
    end
  end
  if #subsets == 0 and #unwrapped > 0 then
    subsets[1] = { id = 0, parameters = {}, groups = {} }
  end
  for _, subset in ipairs(subsets) do
    table.move(unwrapped, 1, #unwrapped, #subset.parameters + 1, subset.parameters)
  end
  table.sort(subsets, has_lower_id)
  optimizer.subset_cache = { plans = optimizer.plans, changes = Replicated.changes, subsets = subsets }
  return subsets
end

---@type any
local cell = ffi.new("union { double number; int32_t halves[2]; }")

---@param hash integer
---@param value any an option's value
---@return integer
local function mix(hash, value)
  if type(value) == "string" or type(value) == "table" then
    for position = 1, #value do
      hash = mix(hash, type(value) == "table" and value[position] or value:byte(position))
    end
    value = #value
  end
  cell.number = type(value) == "number" and value + 0 or value and 1 or 0
  return bit.tobit(bit.rol(bit.tobit(hash * 1000003 + cell.halves[0]), 13) * 999983 + cell.halves[1])
end

---@param optimizer ddp.optim.Optimizer
---@param subset ddp.parallel.Subset
---@return integer
local function settings_hash(optimizer, subset)
  local hash = mix(0, optimizer.skip_nonfinite)
  for position = 1, #subset.groups do
    local group = subset.groups[position]
    local values = optimizer.plans[group.index].options
    if group.values ~= values then
      group.values, group.hash = values, mix(#group.names, optimizer.class_name)
      for _, value in ipairs(values) do
        group.hash = mix(group.hash, value)
      end
    end
    hash = mix(hash, group.hash)
  end
  return hash
end

--- One line for each thing that the hash covers: what it is, a tab, and its value.
---@param optimizer ddp.optim.Optimizer
---@param subset ddp.parallel.Subset
---@return string
local function settings_text(optimizer, subset)
  local lines = {}
  for _, group in ipairs(subset.groups) do
    local function add(what, value)
      lines[#lines + 1] = ("%s for %s\t%s\n"):format(what, group.names[1], value)
    end
    add("the optimiser", optimizer.class_name)
    add("skip_nonfinite", optimizer.skip_nonfinite)
    for position, value in ipairs(optimizer.plans[group.index].options) do
      if type(value) == "number" and tonumber(tostring(value)) ~= value then
        value = ("%.17g"):format(value)
      end
      add(optimizer.option_names[position], type(value) == "table" and "{" .. table.concat(value, ", ") .. "}" or value)
    end
    for _, name in ipairs(group.names) do
      lines[#lines + 1] = ("%s\tin group %d\n"):format(name, group.index)
    end
  end
  return table.concat(lines)
end

---@param text string
---@param what string
---@return string
local function value_in(text, what)
  local _, last = ("\n" .. text):find("\n" .. what .. "\t", 1, true)
  return last and text:match("^[^\n]*", last) or "missing"
end

--- The first setting in which an active rank differs from the lowest, in words.
---@param own string
---@param group integer
---@return string
local function first_difference(own, group)
  local first_rank, first_text
  for _, gathered in ipairs(host_collectives.gather_texts("step", C.ddp_job_rank() .. " " .. own, group)) do
    local rank, text = gathered:match("^(%d+) (.*)$")
    first_rank, first_text = first_rank or rank, first_text or text
    for what in (text and text ~= first_text and first_text .. text or ""):gmatch("([^\t\n]+)\t") do
      local there, here = value_in(first_text, what), value_in(text, what)
      if there ~= here then
        return ("%s is %s on rank %s, but %s on rank %s"):format(what, there, first_rank, here, rank)
      end
    end
  end
  return "they hold other parameters, or the same in another order"
end

--- How a user can find a parameter that has no name.
---@param optimizer ddp.optim.Optimizer
---@param wanted ddp.Tensor?
---@return string
local function place_of(optimizer, wanted)
  for index, group in ipairs(optimizer.param_groups) do
    for position, parameter in ipairs(group.params) do
      if rawequal(parameter, wanted) then
        local shape = table.concat(parameter.shape, ", ")
        return ("param_groups[%d].params[%d] (%s {%s})"):format(index, position, parameter.dtype, shape)
      end
    end
  end
  return "a parameter that only other ranks' optimisers hold"
end

---@param optimizer ddp.optim.Optimizer
---@param reason "differs"|"missed"
---@param parameter ddp.Tensor?
local function refuse_gradient(optimizer, reason, parameter)
  local name = parameter and operators.describe_replica(parameter)
  if name then
    errors.raise(
      "step: the gradient of %s was changed after backward and differs between ranks, so nothing was stepped. "
        .. "Change gradients in the same way on every rank, or in a hook, which runs before they are averaged",
      name
    )
  end
  errors.raise(
    "step: %s is outside nn.DDP, and %s, so nothing was stepped. Make it a member of a wrapped model; "
      .. "or, if it is meant to be each rank's own, step it inside dist.solo",
    place_of(optimizer, parameter),
    reason == "missed" and "the ranks that are out of data would miss this step" or "its gradient differs between ranks"
  )
end

---@param optimizer ddp.optim.Optimizer
---@param is_finite boolean
---@return boolean is_finite on all ranks
---@return boolean has_reduced
function Optimizer.before_step(optimizer, is_finite)
  Replicated.send_pending()
  local subsets, has_reduced = subsets_of(optimizer), false
  for position = 1, #subsets do
    local subset = subsets[position]
    local hash = settings_hash(optimizer, subset)
    local outcome, loader_fault, refused =
      call_site.run(operators.agree_on_update, "step", subset.parameters, hash, is_finite, consistency.totals())
    if loader_fault == "skipped" then
      consistency.raise_skipped(outcome)
    elseif loader_fault then
      consistency.raise_order(outcome)
    elseif type(outcome) == "number" then
      errors.raise(
        "step: the ranks' optimisers differ: %s. The replicas would drift apart, so nothing was changed; "
          .. "use the same settings on every rank",
        first_difference(settings_text(optimizer, subset), outcome)
      )
    elseif refused then
      refuse_gradient(optimizer, outcome, subset.parameters[refused])
    end
    is_finite, has_reduced = outcome ~= "nonfinite", has_reduced or outcome == "reduced"
  end
  consistency.forget()
  return is_finite, has_reduced and is_finite
end

---@param optimizer ddp.optim.Optimizer
---@param metric number
---@param name "metric"|"loss"
function Optimizer.compare_metric(optimizer, metric, name)
  if C.ddp_job_is_solo() then
    return
  end
  optimizer:refresh()
  local own = ("%d %.17g"):format(C.ddp_job_rank(), metric + 0)
  for _, subset in ipairs(subsets_of(optimizer)) do
    local first_rank, first_value
    for _, text in ipairs(host_collectives.gather_texts("a step by a " .. name, own, subset.id)) do
      local rank, value = text:match("^(%d+) (.*)$")
      first_rank, first_value = first_rank or rank, first_value or value
      if value and value ~= first_value then
        local message = "step: the %s is %s on rank %s, but %s on rank %s, so the ranks would drift apart. "
          .. 'Compute it from a global batch, or combine it first, as with dist.all_reduce(%s, "mean")'
        errors.raise(message, name, first_value, first_rank, value, rank, name)
      end
    end
  end
end

---@param parameters ddp.Tensor[]
---@param name string
---@param limit number
---@param norm_type number?
function clipping.before_clip(parameters, name, limit, norm_type)
  Replicated.send_pending()
  if #parameters > 0 then
    call_site.run(operators.agree_on_update, name, parameters, mix(mix(0, limit), norm_type), true)
  end
end
