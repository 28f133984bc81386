--- A model's parameters and buffers by name, as PyTorch names them.
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local registry = require("ddp.nn.registry")
local tree = require("ddp.nn.tree")

local state_dict = {}

local NAMES_SHOWN = 8

--- The tensors that are saved, with a tied one under each of its names.
---@param root ddp.nn.Record
---@return table<string, ddp.Tensor> tensors
---@return string[] names in order
local function saved_tensors(root)
  local tensors, names = {}, {}
  tree.traverse(root, function(_, prefix, members)
    for _, member in ipairs(members) do
      if
        member.kind == "parameter" or (member.kind == "buffer" and registry.buffer_options(member.value).persistent)
      then
        names[#names + 1] = prefix .. member.name
        tensors[names[#names]] = member.value
      end
    end
  end, true)
  return tensors, names
end

---@param root ddp.nn.Record
---@return table<string, ddp.Tensor>
function state_dict.of(root)
  local state = saved_tensors(root)
  for name, tensor in pairs(state) do
    state[name] = tensor:detach()
  end
  return state
end

--- Matches the names of `state` to the model's, dropping a wrapper's "module." where that makes one fit.
---@param state table<any, any>
---@param targets table<string, ddp.Tensor>
---@return table<string, any> sources
---@return string[] unexpected
local function match_names(state, targets)
  local sources, unexpected = {}, {}
  for key, value in pairs(state) do
    local name = key
    if type(key) == "string" and not targets[key] then
      name = key:match("^module%.(.+)$")
      name = name and state[name] == nil and name
    end
    if name and targets[name] then
      sources[name] = value
    else
      unexpected[#unexpected + 1] = tostring(key)
    end
  end
  table.sort(unexpected)
  return sources, unexpected
end

---@param name string
---@param source any
---@param target ddp.Tensor
---@return string?
local function misfit(name, source, target)
  if not ddp.is_tensor(source) then
    return ("%s is %s, not a tensor"):format(name, errors.describe(source))
  end
  local given, wanted = table.concat(source.shape, ", "), table.concat(target.shape, ", ")
  return given ~= wanted and ("%s has shape {%s}, but the model's has {%s}"):format(name, given, wanted) or nil
end

---@param heading string
---@param items string[]
---@param separator string
---@return string
local function paragraph(heading, items, separator)
  if #items == 0 then
    return ""
  end
  local rest = #items > NAMES_SHOWN and (" and %d more"):format(#items - NAMES_SHOWN) or ""
  return "\n  " .. heading .. table.concat(items, separator, 1, math.min(#items, NAMES_SHOWN)) .. rest
end

--- Adds to `targets` the parameters that lazy layers would make for the weights in `state`.
---@param root ddp.nn.Record
---@param state table<any, any>
---@param targets table<string, ddp.Tensor>
---@param names string[]
---@return { module: ddp.nn.Module, made: table<string, ddp.Tensor> }[]
local function plan_lazy_layers(root, state, targets, names)
  local plans, planned = {}, {}
  tree.traverse(root, function(record, prefix)
    local weight = record.is_lazy and (state[prefix .. "weight"] or state["module." .. prefix .. "weight"])
    local made = planned[record] or ddp.is_tensor(weight) and weight:dim() > 0 and record.module:parameters_for(weight)
    if made then
      plans[#plans + 1], planned[record] = not planned[record] and { module = record.module, made = made } or nil, made
      for _, name in ipairs({ "weight", made.bias and "bias" }) do
        names[#names + 1], targets[prefix .. name] = prefix .. name, made[name]
      end
    end
  end, true)
  return plans
end

--- Copies `state` into the model, or raises before changing anything.
---@param root ddp.nn.Record
---@param state table<string, ddp.Tensor>
---@param strict boolean
---@return string[] missing
---@return string[] unexpected
function state_dict.load(root, state, strict)
  if type(state) ~= "table" or registry.record_of(state) then
    errors.raise("load_state_dict: takes a table of tensors by name, such as model:state_dict() gives")
  end
  local targets, names = saved_tensors(root)
  local lazy_layers = plan_lazy_layers(root, state, targets, names)
  local sources, unexpected = match_names(state, targets)
  local missing, misfits = {}, {}
  for _, name in ipairs(names) do
    if sources[name] ~= nil then
      misfits[#misfits + 1] = misfit(name, sources[name], targets[name])
    elseif name:match("[^.]*$") ~= "num_batches_tracked" then -- Older weight files lack it, and PyTorch accepts them.
      missing[#missing + 1] = name
    end
  end

  local problems = paragraph("", misfits, "\n  ")
  if strict and #missing + #unexpected > 0 then
    problems = problems
      .. paragraph("missing: ", missing, ", ")
      .. paragraph("unexpected: ", unexpected, ", ")
      .. (
        state["checkpoint/description"]
          and "\nThis is a checkpoint: call ddp.checkpoint.load(path, { model = model })."
        or "\nTo load only the names that both have, pass { strict = false }."
      )
  end
  if problems ~= "" then
    errors.raise(
      "load_state_dict: the state does not fit %s, so nothing was loaded:%s",
      root.class.class_name,
      problems
    )
  end
  ddp.no_grad(function()
    for _, name in ipairs(names) do
      if sources[name] then
        targets[name]:copy_(sources[name])
      end
    end
  end)
  for _, plan in ipairs(lazy_layers) do
    plan.module:take_parameters(plan.made)
  end
  return missing, unexpected
end

return state_dict
