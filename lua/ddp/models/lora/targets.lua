--- Finds a model's modules by the ends of their names, as peft does.
local errors = require("ddp.internal.errors")
local nn = require("ddp").nn
local tree = require("ddp.nn.tree")

local targets = {}

---@param module ddp.nn.Module
---@return boolean
local function is_linear(module)
  return (module:is_a(nn.Linear) or module.fan_in_fan_out == true) and module.weight ~= nil
end

---@param name string
---@param ending string
---@return boolean
local function ends_in(name, ending)
  return name == ending or name:sub(-#ending - 1) == "." .. ending
end

---@param name string
---@param outer string[]
---@return boolean
function targets.is_within(name, outer)
  for _, other in ipairs(outer) do
    if (name .. "."):sub(1, #other + 1) == other .. "." then
      return true
    end
  end
  return false
end

--- The last parts of the linear layers' names, for a message.
---@param model ddp.nn.Module
---@return string
local function linear_names(model)
  local names, seen = {}, {}
  for name, module in model:named_modules() do
    local ending = name:match("[^.]*$")
    if name ~= "" and is_linear(module) and not seen[ending] then
      names[#names + 1], seen[ending] = ending, true
    end
  end
  return names[1] and table.concat(names, ", ") or "none"
end

--- The full names that have one of the endings, in the model's order. Each ending must match.
---@param model ddp.nn.Module
---@param option string
---@param endings string[]
---@param may_be_absent boolean?
---@return string[]
function targets.matching(model, option, endings, may_be_absent)
  local names, is_used = {}, {}
  for name in model:named_modules() do
    for _, ending in ipairs(endings) do
      if ends_in(name, ending) then
        names[#names + 1], is_used[ending] = names[#names] ~= name and name or nil, true
      end
    end
  end
  for _, ending in ipairs(may_be_absent and {} or endings) do
    if not is_used[ending] then
      local message = 'lora: %s has "%s", which is the name of no module; the linear layers are: %s'
      errors.raise(message, option, ending, linear_names(model))
    end
  end
  return names
end

--- How many fields of the model hold each of its modules.
---@param model ddp.nn.Module
---@return table<ddp.nn.Module, integer>
local function count_holders(model)
  local counts = {}
  tree.traverse(tree.record(model, "lora"), function(_, _, members)
    for _, member in ipairs(members) do
      if member.kind == "module" then
        counts[member.value] = (counts[member.value] or 0) + 1
      end
    end
  end)
  return counts
end

--- The layers that get adapters. Those that are trained whole get none.
---@param model ddp.nn.Module
---@param endings string[]|"all-linear"
---@param trained string[]
---@return string[]
function targets.to_adapt(model, endings, trained)
  local candidates, names, holders = {}, {}, count_holders(model)
  if endings == "all-linear" then
    for name, module in model:named_modules() do
      candidates[#candidates + 1] = name ~= "" and name ~= "lm_head" and is_linear(module) and name or nil
    end
  else
    candidates = targets.matching(model, "target_modules", endings --[[@as string[] ]])
  end
  for _, name in ipairs(candidates) do
    local module = model:get_submodule(name)
    if not is_linear(module) then
      errors.raise("lora: %s is a %s, but only linear layers take adapters", name, module.class_name)
    elseif holders[module] > 1 then
      errors.raise("lora: %s has other names too, and its adapter would serve only one of them", name)
    end
    names[#names + 1] = not targets.is_within(name, trained) and name or nil
  end
  if not names[1] then
    errors.raise("lora: target_modules leaves no layer to adapt; the linear layers are: %s", linear_names(model))
  end
  return names
end

--- Endings that match exactly these modules: their last parts if that will do, and else their full names.
---@param model ddp.nn.Module
---@param names string[]
---@return string[]
function targets.shortest(model, names)
  local endings, seen = {}, {}
  for _, name in ipairs(names) do
    local ending = name:match("[^.]*$")
    endings[#endings + 1], seen[ending] = not seen[ending] and ending or nil, true
  end
  return #targets.matching(model, "", endings) == #names and endings or names
end

return targets
