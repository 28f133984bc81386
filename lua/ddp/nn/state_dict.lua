--- A model's parameters and buffers by name, as PyTorch names them.
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local operators = require("ddp.internal.operators")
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
  tree.traverse(root, function(record, prefix, members)
    for _, member in ipairs(members) do
      if
        member.kind == "parameter" or (member.kind == "buffer" and registry.buffer_options(member.value).persistent)
      then
        names[#names + 1] = prefix .. member.name
        tensors[names[#names]] = tree.seen_value(record, member)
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

local WEIGHT_NORM_ORIGINALS = { g = "original0", v = "original1" }

--- What nn.utils.weight_norm names "weight_g", the parametrisation names "parametrizations.weight.original0".
---@param name string
---@return string
local function as_parametrized(name)
  return (
    name:gsub("([^.]+)_([gv])$", function(weight, part)
      return ("parametrizations.%s.%s"):format(weight, WEIGHT_NORM_ORIGINALS[part])
    end)
  )
end

--- Matches the names of `state` to the model's. Where that makes one fit, it drops a wrapper's "module.", or reads a
--- name of the other form of weight norm.
---@param state table<any, any>
---@param targets table<string, ddp.Tensor>
---@return table<string, any> sources
---@return string[] unexpected
local function match_names(state, targets)
  local sources, unexpected = {}, {}
  for key, value in pairs(state) do
    local name = key
    if type(key) == "string" and not targets[key] then
      local bare = key:match("^module%.(.+)$") or key
      name = targets[bare] and bare or targets[as_parametrized(key)] and as_parametrized(key) or as_parametrized(bare)
      name = state[name] == nil and name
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
---@param assigns boolean
---@return string?
local function misfit(name, source, target, assigns)
  if not ddp.is_tensor(source) then
    return ("%s is %s, not a tensor"):format(name, errors.describe(source))
  elseif assigns and target.requires_grad and not (target.is_leaf and source:is_floating_point()) then
    return ("%s is %s, which cannot be assigned to a tensor that has a gradient"):format(name, source.dtype)
  elseif not assigns and (source.device == "meta") ~= (target.device == "meta") then
    return source.device == "meta" and name .. " is on meta, and has no values"
      or ("the model's %s is on meta; pass { assign = true }, or call to_empty(device) first"):format(name)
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

--- A module whose tensors have left "meta" makes its later ones where its inputs are.
---@param root ddp.nn.Record
local function note_assignment(root)
  registry.conversions = registry.conversions + 1
  tree.traverse(root, function(record)
    record.device = record.device ~= "meta" and record.device or nil
  end)
end

--- Copies `state` into the model, or raises before changing anything.
---@param root ddp.nn.Record
---@param state table<string, ddp.Tensor>
---@param strict boolean
---@param assigns boolean whether the model's tensors take over the memory of the state's
---@return string[] missing
---@return string[] unexpected
function state_dict.load(root, state, strict, assigns)
  if type(state) ~= "table" or registry.record_of(state) then
    errors.raise("load_state_dict: takes a table of tensors by name, such as model:state_dict() gives")
  end
  local targets, names = saved_tensors(root)
  local lazy_layers = plan_lazy_layers(root, state, targets, names)
  local sources, unexpected = match_names(state, targets)
  local missing, misfits = {}, {}
  for _, name in ipairs(names) do
    if sources[name] ~= nil then
      misfits[#misfits + 1] = misfit(name, sources[name], targets[name], assigns)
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
      if sources[name] and assigns then
        targets[name].grad = nil
        operators._set_data_(targets[name], sources[name]:detach())
      elseif sources[name] then
        targets[name]:copy_(sources[name])
      end
    end
  end)
  if assigns then
    note_assignment(root)
  end
  for _, plan in ipairs(lazy_layers) do
    plan.module:take_parameters(plan.made)
  end
  return missing, unexpected
end

return state_dict
