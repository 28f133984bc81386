--- The base class of optimisers. It owns the groups, the state and `step`; a subclass says how one parameter changes.
local arguments = require("ddp.internal.arguments")
local backward_pass = require("ddp.autograd.backward_pass")
local checks = require("ddp.internal.checks")
local class = require("ddp.optim.class")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local options = require("ddp.optim.options")
local param_groups = require("ddp.optim.param_groups")
local shards = require("ddp.optim.shards")
local state = require("ddp.optim.state")
local upcalls = require("ddp.internal.upcalls")
local updates = require("ddp.optim.updates")

local C = require("ddp.internal.native").C

---@class ddp.optim.Group
---@field params ddp.Tensor[]
---@field lr number
---@field [string] any

--- A group as the last step found it.
---@class ddp.optim.Plan
---@field parameters ddp.Tensor[]
---@field options any[]
---@field lists ddp.optim.KernelLists?
---@field parts ddp.Tensor[]? what this rank updates of each parameter of a sharded model

local construct

--- Trains a list of parameters, or a list of groups such as { params = ..., lr = ... }. One that was made from
--- `model:parameters()` also trains those that the model gains later. `foreach` and `fused` change nothing.
---@class ddp.optim.Optimizer
---@field param_groups ddp.optim.Group[] the parameters and their options, which may be changed
---@field defaults table<string, any> the options for new groups
---@field skip_nonfinite boolean whether a step with a NaN or infinite gradient is skipped, on all ranks
--- Kept here by ddp.parallel.before_step.
---@field subset_cache { plans: table, changes: integer, subsets: ddp.parallel.Subset[] }|false
--- How many backwards had run at the last step.
---@field stepped_after integer|false
---@field class_name string
---@field super ddp.optim.Optimizer of a class: its parent
---@field is_elementwise boolean? of a class: whether `update` treats each element alone, so that it may be given rows
---@field option_names string[]
---@field has_order boolean
--- By parameter id.
---@field states table<integer, ddp.optim.State>
---@field placements table<ddp.optim.State, ddp.optim.Placement>
--- The names of the fields that the user has added.
---@field assigned table<string, boolean>
---@field plans ddp.optim.Plan[]
---@field package sources table<ddp.optim.Group, ddp.optim.Source>
---@field package scheduled_by ddp.optim.LRScheduler[]
---@field package count_changes (fun(): integer)|false that of the sources, if there are any
---@field package changes_seen integer|false its result when the groups last took in their models' changes
---@overload fun(params: table, ...: any): ddp.optim.Optimizer
local Optimizer = class.new("Optimizer", function(...)
  return (construct(...))
end)
Optimizer.defaults, Optimizer.option_names, Optimizer.has_order = { maximize = false }, { "lr" }, true

--- A hook that ddp.parallel sets, which runs before each step. It is told whether `skip_nonfinite` lets this rank
--- step, and returns whether it lets all, and whether the gradients have changed since.
---@type (fun(optimizer: ddp.optim.Optimizer, is_finite: boolean): boolean, boolean)|false
Optimizer.before_step = false

--- Another, which raises unless the ranks that step an optimiser together have the same metric, or loss, to go by.
---@type fun(optimizer: ddp.optim.Optimizer, metric: number, name: "metric"|"loss")|false
Optimizer.compare_metric = false

--- Every optimiser, with its number in the order of creation.
---@type table<ddp.optim.Optimizer, integer>
Optimizer.made = setmetatable({}, { __mode = "k" })
local made_count = 0

local NO_UPDATE = "%s has no update method. The base class owns step; a class from optim.Optimizer:extend defines "
  .. "update(parameter, grad, state, group)"

---@param value any
---@return boolean
function Optimizer.is_optimizer(value)
  return class.is_instance(value, Optimizer)
end

--- extend(name, defaults = {}, order?): makes a class with these options, beside those that it inherits; `lr` must be
--- one. Its constructor takes `params`, `lr` and keywords, or the options by position if `order` lists them.
---@param name string
---@param defaults table<string, any>?
---@param order string[]?
---@return any
function Optimizer:extend(name, defaults, order)
  local made = class.extend(self, name, 'optim.Optimizer:extend("Lion", { lr = 1e-4 })')
  checks("extend"):that("order", order, order == nil or type(order) == "table", "a list of the options' names")
  made.defaults, made.option_names, made.has_order = options.declare(self, defaults or {}, order or {})
  return made
end

--- A subclass's hook, which runs at the end of the constructor.
function Optimizer:init() end -- luacheck: ignore 212

--- A subclass's hook, which returns a parameter's state before its first update: a table of tensors and numbers.
---@param parameter ddp.Tensor
---@param group ddp.optim.Group
---@return ddp.optim.State
function Optimizer:init_state(parameter, group) -- luacheck: ignore 212
  return {}
end

--- A subclass's hook, which changes one parameter and its state in place. `step` calls it under no_grad.
---@param parameter ddp.Tensor the float32 master, if the parameter has 16 bits
---@param grad ddp.Tensor dense, and negated under `maximize`
---@param state ddp.optim.State
---@param group ddp.optim.Group
function Optimizer:update(parameter, grad, state, group) -- luacheck: ignore 212 431
  errors.raise(NO_UPDATE, self.class_name)
end

--- A subclass's hook, which raises if a group's options do not suit. It runs again whenever they have changed.
---@param group ddp.optim.Group
function Optimizer:check_options(group) end -- luacheck: ignore 212

-- A fused class replaces these two. Every change to a parameter passes through the first.
---@type fun(self: ddp.optim.Optimizer, group: ddp.optim.Group, plan: ddp.optim.Plan)
Optimizer.update_group = updates.run
---@type fun(self: ddp.optim.Optimizer, entry: ddp.optim.State, parameter: ddp.Tensor, place: string)
Optimizer.check_loaded_state = function() end

---@param plan ddp.optim.Plan?
---@param group ddp.optim.Group
---@return boolean
local function holds_same_parameters(plan, group)
  local parameters = group.params
  if not plan or type(parameters) ~= "table" or #parameters ~= #plan.parameters then
    return false
  end
  for position = 1, #parameters do
    if not rawequal(parameters[position], plan.parameters[position]) then
      return false
    end
  end
  return true
end

---@param self ddp.optim.Optimizer
local function make_plans(self)
  param_groups.check(self.class_name, self.param_groups)
  local plans, states = {}, {}
  for index, group in ipairs(self.param_groups) do
    local plan = { parameters = {}, options = options.check(self, group) }
    for position, parameter in ipairs(group.params) do
      plan.parameters[position], states[parameter.id] = parameter, self.states[parameter.id]
    end
    plans[index] = plan
  end
  self.plans, self.states = plans, states
end

--- Returns the groups, after taking in changes to the models and to `param_groups`.
---@param self ddp.optim.Optimizer
---@param method string
---@return ddp.optim.Group[]
local function current_groups(self, method)
  if not Optimizer.made[self] and not class.is_instance(self, Optimizer) then
    errors.raise("%s: call it with a colon, as in optimizer:%s()", method, method)
  end
  local groups, changes = self.param_groups, self.count_changes and self.count_changes()
  if changes ~= self.changes_seen then
    param_groups.check(self.class_name, groups)
    for _, group in ipairs(groups) do
      if self.sources[group] then
        param_groups.follow(group, self.sources[group], groups)
      end
    end
    self.changes_seen = changes
  end
  for index = 1, #groups do
    if not holds_same_parameters(self.plans[index], groups[index]) then
      make_plans(self)
    end
  end
  return groups
end

--- Takes in changes to the models and to `param_groups`, for the library's readers of them.
---@param self ddp.optim.Optimizer
function Optimizer.refresh(self)
  current_groups(self, "refresh")
end

--- Adds { params = ..., lr = ... }. Options that it leaves out are the optimiser's.
---@param given table
function Optimizer:add_param_group(given)
  local groups = current_groups(self, "add_param_group")
  local is_group = type(given) == "table" and rawget(given, "params") ~= nil
  checks(self.class_name):that("a parameter group", given, is_group, "a table with params")
  local names, values, group = { unpack(options.LABELS) }, {}, options.copy(self.defaults)
  table.move(self.option_names, 1, #self.option_names, #names + 1, names)
  arguments.merge(self.class_name, names, values, given)
  for position = 2, #names do
    if values[position] ~= nil then
      group[names[position]] = options.copy(values[position])
    end
  end
  local source
  group.params, source = param_groups.read(self.class_name, given.params)
  local extended = table.move(groups, 1, #groups, 1, {})
  extended[#extended + 1] = group
  param_groups.check(self.class_name, extended)
  options.check(self, group)
  groups[#groups + 1], self.sources[group] = group, source
  if source then
    self.count_changes, self.changes_seen = source.count_changes, -1
  end
end

---@param groups ddp.optim.Group[]
---@return boolean
local function gradients_are_finite(groups)
  for _, group in ipairs(groups) do
    if #group.params > 0 and not operators._gradients_are_finite(group.params) then
      return false
    end
  end
  return true
end

---@param ... any
---@return any
local function run_closure(...)
  local closure = arguments.parse("step", { "closure" }, ...)
  return closure ~= nil and ddp.enable_grad(checks("step"):callable("closure", closure)) or nil
end

--- step(closure = nil): updates each parameter that has a gradient, after calling `closure` if there is one.
---@param ... any
---@return any # false if `skip_nonfinite` skipped the step; otherwise the closure's result, or true
function Optimizer:step(...)
  local result = select("#", ...) > 0 and run_closure(...)
  local groups = current_groups(self, "step")
  for index = 1, #groups do
    local plan = self.plans[index]
    if not options.are_unchanged(self.option_names, groups[index], plan.options) then
      plan.options = options.check(self, groups[index])
    end
  end
  local is_finite, has_changed = not self.skip_nonfinite or gradients_are_finite(groups), false
  if Optimizer.before_step then
    is_finite, has_changed = Optimizer.before_step(self, is_finite)
  end
  self.stepped_after = backward_pass.count
  if not is_finite or (has_changed and self.skip_nonfinite and not gradients_are_finite(groups)) then
    return false
  end
  for index = 1, #groups do
    local update_group = shards.are_used and shards.update_group or self.update_group
    update_group(self, groups[index], self.plans[index])
  end
  return result or true
end

--- zero_grad(set_to_none = true): drops the parameters' gradients, or fills them with zeros.
---@param ... any
function Optimizer:zero_grad(...)
  local groups, set_to_none = current_groups(self, "zero_grad"), true
  if select("#", ...) > 0 then
    set_to_none = checks("zero_grad"):boolean("set_to_none", arguments.parse("zero_grad", { "set_to_none" }, ...), true)
  end
  for index = 1, #groups do
    operators._zero_grad(groups[index].params, set_to_none)
  end
end

--- One parameter's state, such as { step, exp_avg, exp_avg_sq }, on the same memory; nil before its first step.
---@param parameter ddp.Tensor
---@return table<string, any>?
function Optimizer:state_of(parameter)
  current_groups(self, "state_of")
  local entry = self.states[checks("state_of"):tensor("parameter", parameter).id]
  return entry and state.describe(self, entry)
end

--- The schedulers that were made for it, oldest first. Those within a SequentialLR are part of that one.
---@return ddp.optim.LRScheduler[]
function Optimizer:schedulers()
  return self.scheduled_by
end

--- Its state and options, for a checkpoint. Its tensors share memory with the optimiser, so later steps change them.
---@return ddp.optim.StateDict
function Optimizer:state_dict()
  current_groups(self, "state_dict")
  return (state.save(self))
end

--- Copies in the state and options. If they do not fit, it raises and changes nothing.
---@param state_dict ddp.optim.StateDict
function Optimizer:load_state_dict(state_dict)
  local groups = current_groups(self, "load_state_dict")
  local loaded, states = state.read(self, groups, state_dict)
  for index, group in ipairs(groups) do
    for name, value in pairs(loaded[index]) do
      group[name] = value
    end
  end
  for _, group in ipairs(groups) do
    for _, parameter in ipairs(group.params) do
      self.placements[states[parameter.id] or {}] = state.placement_for(shards.part_of(parameter))
    end
  end
  state.load_fields(self, state_dict.fields or {})
  self.states = states
  make_plans(self)
end

--- An option that was assigned to the optimiser itself would change nothing.
---@param key any
---@param value any
function Optimizer:__newindex(key, value)
  if self.defaults[key] ~= nil then
    local message = "%s: options belong to the parameter groups; assign optimizer.param_groups[1].%s, and so on"
    errors.raise(message, self.class_name, key)
  end
  self.assigned[key] = type(key) == "string" or nil
  rawset(self, key, value)
end

---@return string
function Optimizer:__tostring()
  local lines = { self.class_name }
  for index, group in ipairs(current_groups(self, "tostring")) do
    local line = ("  group %d: %d parameter%s"):format(index, #group.params, #group.params == 1 and "" or "s")
    for _, name in ipairs(self.option_names) do
      local value = group[name]
      value = type(value) == "table" and "{ " .. table.concat(value, ", ") .. " }" or tostring(value)
      line = ("%s, %s = %s"):format(line, name, value)
    end
    lines[#lines + 1] = line
  end
  return table.concat(lines, "\n")
end

--- A constructor's arguments, by name.
---@param made ddp.optim.Optimizer the class
---@param ... any
---@return table<string, any>
local function read_arguments(made, ...)
  local names, count = { "params", unpack(made.option_names) }, select("#", ...)
  table.move(options.SWITCHES, 1, #options.SWITCHES, #names + 1, names)
  local given = keywords(made.class_name, names, ...)
  for position = 3, made.has_order and 0 or count do
    if given[names[position]] ~= nil and rawequal(given[names[position]], (select(position, ...))) then
      errors.raise("%s: only params and lr go by position; give the other options by name", made.class_name)
    end
  end
  return given
end

--- optim.Optimizer(params, lr?): the base class of optimisers. A class from `Optimizer:extend("Name", { lr = 1e-3 })`
--- defines `update`, and `init_state` if it keeps state.
---@param made ddp.optim.Optimizer the class
---@param ... any
---@return ddp.optim.Optimizer
function construct(made, ...)
  if made.update == Optimizer.update then
    errors.raise(NO_UPDATE, made.class_name)
  end
  local given, check, defaults = read_arguments(made, ...), checks(made.class_name), {}
  for _, name in ipairs(made.option_names) do
    defaults[name] = options.copy(given[name] == nil and made.defaults[name] or given[name] or false)
  end
  for _, name in ipairs(options.SWITCHES) do
    check:boolean(name, given[name], false)
  end
  local self = setmetatable({
    param_groups = {},
    defaults = defaults,
    skip_nonfinite = given.skip_nonfinite or false,
    states = {},
    placements = setmetatable({}, { __mode = "k" }),
    assigned = {},
    plans = {},
    scheduled_by = {},
    sources = setmetatable({}, { __mode = "k" }),
    count_changes = false,
    changes_seen = false,
    stepped_after = false,
    subset_cache = false,
  }, made)
  options.check(self, setmetatable({ params = {} }, { __index = defaults }))
  local params = given.params
  local are_groups = type(params) == "table" and not getmetatable(params) and arguments.is_keywords(params[1])
  for _, group in ipairs(are_groups and params or { { params = params or {} } }) do
    self:add_param_group(group)
  end
  if not are_groups and #self.param_groups[1].params == 0 and not self.changes_seen then
    errors.raise("%s: there are no parameters to optimise; pass model:parameters()", self.class_name)
  end
  current_groups(self, self.class_name)
  if C.ddp_job_size() > 1 or C.ddp_job_is_solo() then
    upcalls.check_steps()
  end
  self:init()
  made_count = made_count + 1
  Optimizer.made[self] = made_count
  return handle.keep(self)
end

return Optimizer
