--- What all optimisers share. An algorithm adds its options, the names of its state, and one operator call.
local arguments = require("ddp.internal.arguments")
local backward_pass = require("ddp.autograd.backward_pass")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local options = require("ddp.optim.options")
local param_groups = require("ddp.optim.param_groups")
local state = require("ddp.optim.state")
local upcalls = require("ddp.internal.upcalls")

local C = require("ddp.internal.native").C

---@class ddp.optim.Algorithm
---@field name string
---@field options [string, any][] names and defaults, in positional order; numbers must not be negative
---@field slots string[] the names of the state's slots
---@field check fun(check: ddp.Checks, group: ddp.optim.Group) whatever else the options must satisfy
---@field update fun(group: ddp.optim.Group, state: ddp.Tensor[])

---@class ddp.optim.Group
---@field params ddp.Tensor[]
---@field lr number
---@field [string] any

--- A group as the last step found it.
---@class ddp.optim.Plan
---@field parameters ddp.Tensor[]
---@field state ddp.Tensor[] their rows, end to end
---@field options any[]

---@alias ddp.optim.Constructor fun(params: table, ...: any): ddp.optim.Optimizer

--- Trains a list of parameters, or a list of groups such as { params = ..., lr = ... }. One that was made from
--- `model:parameters()` also trains those that the model gains later. `foreach` and `fused` change nothing.
---@class ddp.optim.Optimizer
---@field param_groups ddp.optim.Group[] the parameters and their options, which may be changed
---@field defaults table<string, any> the options for new groups
---@field skip_nonfinite boolean whether a step with a NaN or infinite gradient is skipped, on all ranks
--- Kept here by ddp.parallel.before_step.
---@field subset_cache { plans: table, changes: integer, subsets: ddp.parallel.Subset[] }?
--- How many backwards had run at the last step.
---@field stepped_after integer|false
---@field algorithm ddp.optim.Algorithm
---@field package rows table<integer, ddp.optim.Row> by parameter id
---@field plans ddp.optim.Plan[]
---@field package sources table<ddp.optim.Group, ddp.optim.Source>
---@field package scheduled_by ddp.optim.Scheduler[]
---@field package count_changes (fun(): integer)|false that of the sources, if there are any
---@field package changes_seen integer|false its result when the groups last took in their models' changes
local Optimizer = {}
Optimizer.__index = Optimizer

--- A hook that ddp.parallel sets, which runs before each step. It is told whether `skip_nonfinite` lets this rank
--- step, and returns whether it lets all, and whether the gradients have changed since.
---@type (fun(optimizer: ddp.optim.Optimizer, is_finite: boolean): boolean, boolean)|false
Optimizer.before_step = false

--- Every optimiser, with its number in the order of creation.
---@type table<ddp.optim.Optimizer, integer>
Optimizer.made = setmetatable({}, { __mode = "k" })
local made_count = 0

--- Keys that a group may carry beside its options.
local LABELS = { "params", "name", "initial_lr" }

--- PyTorch's switches between implementations. Every step here is fused, so they change nothing.
local SWITCHES = { "foreach", "fused" }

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
  param_groups.check(self.algorithm.name, self.param_groups)
  local plans, rows = {}, {}
  for index, group in ipairs(self.param_groups) do
    local plan = { parameters = {}, state = {}, options = options.check(self.algorithm, group) }
    for position, parameter in ipairs(group.params) do
      local row = self.rows[parameter.id] or state.new_row(0)
      plan.parameters[position], rows[parameter.id] = parameter, row
      table.move(row, 1, #row, #plan.state + 1, plan.state)
    end
    plans[index] = plan
  end
  self.plans, self.rows = plans, rows
end

--- Returns the groups, after taking in changes to the models and to `param_groups`.
---@param self ddp.optim.Optimizer
---@param method string
---@return ddp.optim.Group[]
local function current_groups(self, method)
  if getmetatable(self) ~= Optimizer then
    errors.raise("%s: call it with a colon, as in optimizer:%s()", method, method)
  end
  local groups, changes = self.param_groups, self.count_changes and self.count_changes()
  if changes ~= self.changes_seen then
    param_groups.check(self.algorithm.name, groups)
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

--- Adds { params = ..., lr = ... }. Options that it leaves out are the optimiser's.
---@param given table
function Optimizer:add_param_group(given)
  local groups, algorithm = current_groups(self, "add_param_group"), self.algorithm
  local is_group = type(given) == "table" and rawget(given, "params") ~= nil
  checks(algorithm.name):that("a parameter group", given, is_group, "a table with params")
  local names, values, group = { unpack(LABELS) }, {}, options.copy(self.defaults)
  for _, option in ipairs(algorithm.options) do
    names[#names + 1] = option[1]
  end
  arguments.merge(algorithm.name, names, values, given)
  for position = 2, #names do
    if values[position] ~= nil then
      group[names[position]] = options.copy(values[position])
    end
  end
  local source
  group.params, source = param_groups.read(algorithm.name, given.params)
  options.check(algorithm, group)
  local extended = table.move(groups, 1, #groups, 1, {})
  extended[#extended + 1] = group
  param_groups.check(algorithm.name, extended)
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
  local groups, algorithm = current_groups(self, "step"), self.algorithm
  for index = 1, #groups do
    local plan = self.plans[index]
    if not options.are_unchanged(algorithm, groups[index], plan.options) then
      plan.options = options.check(algorithm, groups[index])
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
    if #groups[index].params > 0 then
      algorithm.update(groups[index], self.plans[index].state)
    end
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

--- What is remembered of one parameter, such as { step, exp_avg, exp_avg_sq }; nil before its first step.
---@param parameter ddp.Tensor
---@return table<string, any>?
function Optimizer:state_of(parameter)
  current_groups(self, "state_of")
  return state.describe(self.algorithm, self.rows[checks("state_of"):tensor("parameter", parameter).id])
end

--- The schedulers that were made for it, oldest first. Those within a SequentialLR are part of that one.
---@return ddp.optim.Scheduler[]
function Optimizer:schedulers()
  return self.scheduled_by
end

--- Its state and options, for a checkpoint. Its tensors share memory with the optimiser, so later steps change them.
---@return ddp.optim.StateDict
function Optimizer:state_dict()
  local groups = current_groups(self, "state_dict")
  return state.save(self.algorithm, groups, self.rows)
end

--- Copies in the state and options. If they do not fit, it raises and changes nothing.
---@param state_dict ddp.optim.StateDict
function Optimizer:load_state_dict(state_dict)
  local groups = current_groups(self, "load_state_dict")
  local loaded, rows = state.read(self.algorithm, groups, state_dict)
  for index, group in ipairs(groups) do
    loaded[index].params = group.params
    for name, value in pairs(loaded[index]) do
      group[name] = value
    end
  end
  self.rows = rows
  make_plans(self)
end

--- An option that was assigned to the optimiser itself would change nothing.
---@param key any
---@param value any
function Optimizer:__newindex(key, value)
  if self.defaults[key] ~= nil then
    local message = "%s: options belong to the parameter groups; assign optimizer.param_groups[1].%s, and so on"
    errors.raise(message, self.algorithm.name, key)
  end
  rawset(self, key, value)
end

---@return string
function Optimizer:__tostring()
  local lines = { self.algorithm.name }
  for index, group in ipairs(current_groups(self, "tostring")) do
    local line = ("  group %d: %d parameter%s"):format(index, #group.params, #group.params == 1 and "" or "s")
    for _, option in ipairs(self.algorithm.options) do
      local value = group[option[1]]
      value = type(value) == "table" and "{ " .. table.concat(value, ", ") .. " }" or tostring(value)
      line = ("%s, %s = %s"):format(line, option[1], value)
    end
    lines[#lines + 1] = line
  end
  return table.concat(lines, "\n")
end

---@param algorithm ddp.optim.Algorithm
---@param given table<string, any> the constructor's arguments, by name
---@return ddp.optim.Optimizer
local function construct(algorithm, given)
  local check, defaults, params = checks(algorithm.name), {}, given.params
  for _, option in ipairs(algorithm.options) do
    local name = option[1]
    defaults[name] = options.copy(given[name] == nil and option[2] or given[name] or false)
  end
  options.check(algorithm, defaults)
  for _, name in ipairs(SWITCHES) do
    check:boolean(name, given[name], true)
  end
  local self = setmetatable({
    param_groups = {},
    defaults = defaults,
    skip_nonfinite = check:boolean("skip_nonfinite", given.skip_nonfinite, false),
    algorithm = algorithm,
    rows = {},
    plans = {},
    scheduled_by = {},
    sources = setmetatable({}, { __mode = "k" }),
    count_changes = false,
    changes_seen = false,
    stepped_after = false,
  }, Optimizer)
  local are_groups = type(params) == "table" and not getmetatable(params) and arguments.is_keywords(params[1])
  for _, group in ipairs(are_groups and params or { { params = params or {} } }) do
    self:add_param_group(group)
  end
  if not are_groups and #self.param_groups[1].params == 0 and not self.changes_seen then
    errors.raise("%s: there are no parameters to optimise; pass model:parameters()", algorithm.name)
  end
  current_groups(self, algorithm.name)
  if C.ddp_job_size() > 1 or C.ddp_job_is_solo() then
    upcalls.check_steps()
  end
  made_count = made_count + 1
  Optimizer.made[self] = made_count
  return handle.keep(self)
end

--- Returns the constructor of an algorithm's optimisers. All take `maximize` and `skip_nonfinite` too.
---@param algorithm ddp.optim.Algorithm
---@return ddp.optim.Constructor
function Optimizer.define(algorithm)
  table.insert(algorithm.options, { "maximize", false })
  local names = { "params" }
  for _, option in ipairs(algorithm.options) do
    names[#names + 1] = option[1]
  end
  names[#names + 1] = "skip_nonfinite"
  table.move(SWITCHES, 1, #SWITCHES, #names + 1, names)
  ---@param ... any
  ---@return ddp.optim.Optimizer
  return function(...)
    return (construct(algorithm, keywords(algorithm.name, names, ...)))
  end
end

return Optimizer
