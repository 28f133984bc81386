--- Leaves frozen parameters out of a checkpoint, which then holds only a digest of each. Loading compares those with
--- the script's own, so a run never goes on from another base.
local Optimizer = require("ddp.optim.optimizer")
local Transfer = require("ddp.checkpoint.transfer")
local all_or_nothing = require("ddp.checkpoint.all_or_nothing")
local call_site = require("ddp.internal.call_site")
local codec = require("ddp.checkpoint.codec")
local discovery = require("ddp.checkpoint.discovery")
local errors = require("ddp.internal.errors")
local operators = require("ddp.internal.operators")
local registry = require("ddp.nn.registry")
local tree = require("ddp.nn.tree")

local frozen = {}

--- By a parameter's id: its digest when it was last left out, or true once it is known to change during the run, as a
--- moving average does. No script could build such a one again, so it is stored.
---@type table<integer, string|true>
local history = {}

--- A collective.
---@param call string
---@param tensors table<string, ddp.Tensor>
---@return table<integer, string> # by id
local function digests_of(call, tensors)
  all_or_nothing.require_same_split(call, tensors)
  return all_or_nothing.run(call, function()
    local digests = {}
    for _, name in ipairs(codec.sorted_keys(tensors)) do
      local tensor = tensors[name]
      digests[tensor.id] = digests[tensor.id]
        or Transfer.form_of(tensor) .. ":" .. call_site.run(operators.content_digest, tensor, call)
    end
    return digests
  end)
end

--- A model that is frozen as a whole is in a checkpoint because it changes in another way, as a teacher does.
---@param record ddp.nn.Record
---@return ddp.Tensor[]?
local function parameters_if_trained(record)
  local parameters = tree.tensors(record, "parameter")
  for _, parameter in ipairs(parameters) do
    if parameter.requires_grad then
      return parameters
    end
  end
  return nil
end

--- The frozen parameters that show no sign of having been trained, and that the script does not give by themselves.
---@param given table
---@return table<string, ddp.Tensor>
local function candidates_in(given)
  local found, tensors = discovery.find(given, false)
  local is_stored, candidates = {}, {}
  for _, entry in ipairs(tensors) do
    is_stored[entry.value.id] = true
  end
  for optimizer in pairs(Optimizer.made) do
    for id in pairs(optimizer.states) do
      is_stored[id] = true
    end
  end
  for _, entry in ipairs(found) do
    local record = registry.record_of(entry.value)
    for position, parameter in ipairs(record and parameters_if_trained(record) or {}) do
      if
        not (parameter.requires_grad or parameter.grad or is_stored[parameter.id] or history[parameter.id] == true)
      then
        candidates[("parameter %d of %s"):format(position, entry.path)] = parameter
      end
    end
  end
  return candidates
end

--- Chooses the parameters to leave out. It is a collective.
---@param call string
---@param given table
---@return table<integer, string> # their digests, by id
function frozen.choose(call, given)
  local digests = digests_of(call, all_or_nothing.run(call, candidates_in, given))
  for id, digest in pairs(digests) do
    history[id] = (history[id] or digest) ~= digest or digest
    digests[id] = history[id] ~= true and digest or nil
  end
  return digests
end

--- Raises on all ranks unless the script's parameters are those that were left out. It is a collective.
---@param call string
---@param words string that start the message
---@param loading ddp.checkpoint.Loading
function frozen.check(call, words, loading)
  local targets = {}
  for _, entry in ipairs(loading.frozen) do
    targets[entry.place] = entry.target
  end
  local digests = digests_of(call, targets)
  all_or_nothing.run(call, function()
    for _, entry in ipairs(loading.frozen) do
      local saved, own = entry.digest:match("^%w*:[%d,]*") or "?", Transfer.form_of(entry.target)
      if digests[entry.target.id] ~= entry.digest then
        errors.raise(
          "%s: it leaves out frozen weights, and %s %s; give the model the same base weights before loading",
          words,
          entry.place,
          saved == own and "has other values here" or ("was %s, but is %s here"):format(saved, own)
        )
      end
    end
  end)
end

--- After a load. What the saving run knew of its frozen parameters holds for this one too.
---@param loading ddp.checkpoint.Loading
---@param resumes boolean
function frozen.restore(loading, resumes)
  for _, entry in ipairs(loading.frozen) do
    history[entry.target.id], entry.target.grad = entry.digest, nil
    if resumes then
      entry.target:requires_grad_(false)
    end
  end
  for _, copy in ipairs(loading.frozen[1] and loading.copies or {}) do
    history[copy.target.id] = true
  end
end

return frozen
