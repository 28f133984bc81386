--- The options of a parameter group. Users and schedulers may assign to them at any time, so each step compares them
--- with a copy of those that were last checked.
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")

local options = {}

--- Keys that a group may carry beside its options.
options.LABELS = { "params", "name", "initial_lr" }

--- What every constructor takes after the options. `foreach` and `fused` are PyTorch's, and change nothing.
options.SWITCHES = { "skip_nonfinite", "foreach", "fused" }

--- These mean the same in every optimiser.
local NEVER_NEGATIVE = { lr = true, weight_decay = true, eps = true, momentum = true, dampening = true }

--- A copy that shares no list with the original.
---@param value any
---@return any
function options.copy(value)
  if type(value) ~= "table" or getmetatable(value) then
    return value
  end
  local copy = {}
  for key, item in next, value do
    copy[key] = options.copy(item)
  end
  return copy
end

---@param value any
---@return boolean
function options.is_scalar(value)
  local kind = type(value)
  return kind == "number" or kind == "boolean" or kind == "string"
end

---@param value any
---@return boolean
local function is_list_of_numbers(value)
  if type(value) ~= "table" or getmetatable(value) then
    return false
  end
  local count = 0
  for _ in pairs(value) do
    count = count + 1
    if type(value[count]) ~= "number" or value[count] ~= value[count] then
      return false
    end
  end
  return true
end

--- A subclass's defaults, and the names of its options: the inherited ones, those of `order`, the others by the
--- alphabet, and `maximize`.
---@param parent ddp.optim.Optimizer the class
---@param given any
---@param order string[]
---@return table<string, any> defaults
---@return string[] names
---@return boolean has_order whether none of them was placed by the alphabet
function options.declare(parent, given, order)
  local check, defaults, added = checks("extend"), options.copy(parent.defaults), {}
  check:that("defaults", given, type(given) == "table" and not getmetatable(given), "a table such as { lr = 1e-3 }")
  local reserved = (" maximize %s %s "):format(table.concat(options.LABELS, " "), table.concat(options.SWITCHES, " "))
  for name, value in pairs(given) do
    check:that("the name of an option", name, type(name) == "string", "a string")
    if reserved:find(" " .. name .. " ", 1, true) then
      errors.raise("extend: every optimiser takes %s, and the base class applies it; leave it out", name)
    end
    local is_valid = options.is_scalar(value) or is_list_of_numbers(value)
    check:that("the default of " .. name, value, is_valid, "a number, a boolean, a string or a list of numbers")
    defaults[name], added[#added + 1] = options.copy(value), name
  end
  check:that("the default of lr", defaults.lr, type(defaults.lr) == "number", "a number")
  table.sort(added)
  local names, is_listed, has_order = {}, { maximize = true }, parent.has_order
  for _, list in ipairs({ parent.option_names, order, added }) do
    for _, name in ipairs(list) do
      check:that("each of order", name, defaults[name] ~= nil, "the name of an option")
      has_order = has_order and (is_listed[name] or list ~= added)
      names[#names + 1], is_listed[name] = not is_listed[name] and name or nil, true
    end
  end
  names[#names + 1] = "maximize"
  return defaults, names, has_order
end

---@param check ddp.Checks
---@param betas number[]
---@param count integer
local function check_betas(check, betas, count)
  local is_valid = #betas == count
  for _, beta in ipairs(betas) do
    is_valid = is_valid and beta >= 0 and beta < 1
  end
  check:that("betas", betas, is_valid, (count == 2 and "two" or count) .. " numbers of at least 0 and below 1")
end

--- An option has the type of its default.
---@param check ddp.Checks
---@param name string
---@param value any
---@param default any
local function check_option(check, name, value, default)
  local kind = type(default)
  if kind == "number" and NEVER_NEGATIVE[name] then
    check:number(name, value, 0, math.huge)
  elseif kind == "boolean" then
    check:boolean(name, value)
  elseif kind ~= "table" then
    check:that(name, value, type(value) == kind and value == value, "a " .. kind)
  else
    check:that(name, value, is_list_of_numbers(value), "a list of numbers")
    if name == "betas" then
      check_betas(check, value, #default)
    end
  end
end

--- Raises unless the group's options suit the optimiser, and returns a copy of them in order.
---@param optimizer ddp.optim.Optimizer
---@param group ddp.optim.Group
---@return any[]
function options.check(optimizer, group)
  local check, declared, checked = checks(optimizer.class_name), getmetatable(optimizer).defaults, {}
  for position, name in ipairs(optimizer.option_names) do
    check_option(check, name, group[name], declared[name])
    checked[position] = options.copy(group[name])
  end
  optimizer:check_options(group)
  return checked
end

---@param value any
---@param known number[]
---@return boolean
local function is_same_list(value, known)
  if type(value) ~= "table" or #value ~= #known then
    return false
  end
  for position = 1, #known do
    if not rawequal(value[position], known[position]) then
      return false
    end
  end
  return true
end

---@param names string[]
---@param group ddp.optim.Group
---@param checked any[]
---@return boolean
function options.are_unchanged(names, group, checked)
  for position = 1, #names do
    local value, known = group[names[position]], checked[position]
    if not rawequal(value, known) and not (type(known) == "table" and is_same_list(value, known)) then
      return false
    end
  end
  return true
end

return options
