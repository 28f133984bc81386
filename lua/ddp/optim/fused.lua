--- Gives a class an `update` that is a kernel (engine/ops/optim), and steps a whole group with one call of it.
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local handle = require("ddp.internal.handle")
local state = require("ddp.optim.state")
local updates = require("ddp.optim.updates")

---@class ddp.optim.Kernel
---@field slots string[] the names of the state's tensors, in the kernel's order
---@field uses fun(group: ddp.optim.Group): boolean, boolean?, boolean? which of them these options need
--- Calls the operator. Its arguments are the group, `maximize`, and the operator's first four.
---@field run fun(group: ddp.optim.Group, maximize: boolean, parameters: table, grad: any, state: any, steps: table)

---@param kernel ddp.optim.Kernel
---@param entry ddp.optim.State
---@param name string
---@param parameter ddp.Tensor
---@return ddp.Tensor
local function add_slot(kernel, entry, name, parameter)
  local is_first = true
  for _, slot in ipairs(kernel.slots) do
    is_first = is_first and entry[slot] == nil
  end
  entry[name] = ddp.zeros_like(parameter, { dtype = state.placement_for(parameter).dtype })
  -- SGD's momentum may be switched on late, and its first step differs from the others.
  entry.step = not is_first and entry.step or 0
  return entry[name]
end

--- An operator's lists. A group's are filled anew at each step, since new tables would cost more than a small update.
---@class ddp.optim.KernelLists
---@field slots string[] those in use
---@field options any[]? the checked options that `slots` is for
---@field parameters ddp.Tensor[]
---@field entries ddp.optim.State[]
---@field state ddp.Tensor[]
---@field steps integer[]

---@param kernel ddp.optim.Kernel
---@param group ddp.optim.Group
---@return string[]
local function slots_in_use(kernel, group)
  local used, slots = { kernel.uses(group) }, {}
  for slot, name in ipairs(kernel.slots) do
    slots[#slots + 1] = used[slot] and name or nil
  end
  return slots
end

--- Puts a parameter's state into the list, after making what it lacks.
---@param lists ddp.optim.KernelLists
---@param length integer of the list so far
---@param kernel ddp.optim.Kernel
---@param entry ddp.optim.State
---@param parameter ddp.Tensor
---@param has_master any
---@return integer length
local function put_state(lists, length, kernel, entry, parameter, has_master)
  local slots, list = lists.slots, lists.state
  for slot = 1, #slots do
    list[length + slot] = entry[slots[slot]] or add_slot(kernel, entry, slots[slot], parameter)
  end
  length = length + #slots
  if has_master then
    entry.master_param = entry.master_param or parameter:detach():float()
    length = length + 1
    list[length] = entry.master_param
  end
  return length
end

---@param list any[]
---@param length integer
local function shorten(list, length)
  while list[length + 1] do
    list[#list] = nil
  end
end

---@param kernel ddp.optim.Kernel
---@param states table<integer, ddp.optim.State>
---@param group ddp.optim.Group
---@param plan ddp.optim.Plan
local function update_group(kernel, states, group, plan)
  local lists, count, length = plan.lists or { parameters = {}, entries = {}, state = {}, steps = {} }, 0, 0
  if lists.options ~= plan.options then
    plan.lists, lists.options, lists.slots = lists, plan.options, slots_in_use(kernel, group)
  end
  local all, parameters, entries, steps = plan.parameters, lists.parameters, lists.entries, lists.steps
  for position = 1, #all do
    local parameter = all[position]
    local info = handle.describe(parameter)
    if info.has_grad then
      local id, has_master = tonumber(info.id) or 0, state.WIDENED[ffi.string(info.dtype)]
      local entry = states[id] or { step = 0 }
      if not has_master and entry.master_param then
        entry.master_param = nil
      end
      count, length = count + 1, put_state(lists, length, kernel, entry, parameter, has_master)
      states[id], parameters[count], entries[count], steps[count] = entry, parameter, entry, entry.step + 1
    end
  end
  shorten(parameters, count)
  shorten(steps, count)
  shorten(lists.state, length)
  if count > 0 then
    kernel.run(group, group.maximize, parameters, nil, lists.state[1] and lists.state, steps)
  end
  for position = 1, count do
    entries[position].step = steps[position]
  end
end

---@param made any the class
---@param kernel ddp.optim.Kernel
return function(made, kernel)
  local known = { step = true, master_param = true }
  for _, name in ipairs(kernel.slots) do
    known[name] = true
  end
  made.is_elementwise = true

  -- For a class that adds to it. The base class has applied `maximize` by then.
  function made.update(_, parameter, grad, entry, group)
    local lists, check = { slots = slots_in_use(kernel, group), state = {} }, checks("update")
    check:that("state", entry, type(entry) == "table", "a table")
    local has_master = state.WIDENED[check:tensor("parameter", parameter).dtype]
    put_state(lists, 0, kernel, entry, parameter, has_master)
    local step = (entry.step or 0) + 1
    kernel.run(group, false, { parameter }, check:tensor("grad", grad), lists.state[1] and lists.state, { step })
    entry.step = step
  end
  local update = made.update

  function made:update_group(group, plan)
    if self.update == update then
      update_group(kernel, self.states, group, plan)
    else
      updates.run(self, group, plan)
    end
  end

  function made:check_loaded_state(entry, parameter, place)
    if self.update ~= update then
      return
    end
    for name in pairs(entry) do
      if not known[name] then
        errors.raise(
          "load_state_dict: %s has %s, which %s does not keep",
          place,
          errors.describe(name),
          self.class_name
        )
      end
    end
    for _, name in ipairs(kernel.slots) do
      if entry[name] ~= nil then
        state.check_like(place .. "." .. name, entry[name], parameter)
      end
    end
    ---@type any
    local steps = entry.step
    steps = ddp.is_tensor(steps) and steps:item() or steps
    entry.step = checks("load_state_dict"):integer(place .. ".step", steps, 0, 1)
  end
end
