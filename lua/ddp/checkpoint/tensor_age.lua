--- Tells whether a tensor was made before or after an event: a save, a load, or a loader's last batch. Tensor ids only
--- rise, so comparing ids compares ages.
local ddp = require("ddp")
local handle = require("ddp.internal.handle")
local init_snapshot = require("ddp.nn.init_snapshot")
local passes = require("ddp.data.passes")

local tensor_age = {}

---@type table<ddp.nn.Record, integer>
local first_uses = setmetatable({}, { __mode = "k" })

--- Notes that a module has been saved or loaded.
---@param record ddp.nn.Record
function tensor_age.note_use(record)
  first_uses[record] = first_uses[record] or ddp.empty({ 0 }, { device = "cpu" }).id
end

--- Whether parameters were all made after their module was first saved or loaded. A file without them is then an
--- earlier state of this model, and not another model.
---@param record ddp.nn.Record
---@param parameters ddp.Tensor[]
---@return boolean
function tensor_age.were_added_after_use(record, parameters)
  for _, parameter in ipairs(parameters) do
    if parameter.id < (first_uses[record] or math.huge) then
      return false
    end
  end
  return first_uses[record] ~= nil
end

---@param record ddp.nn.Record
---@param tensor ddp.Tensor
---@param share { length: integer, id: integer }
---@return boolean
local function is_of_share(record, tensor, share)
  if tensor.impl == nil or tensor.is_parameter or init_snapshot.is_original(record, tensor) then
    return false
  end
  for _, size in ipairs(tensor.shape) do
    if size == share.length then
      return tensor.id > share.id or handle.describe(tensor).version > 1
    end
  end
  return false
end

--- Whether a field holds a tensor with a row for each sample of a loader's last share, which was made from that share
--- or is written again and again. That finds a hidden state which changes in place, where no assignment shows it.
---@param record ddp.nn.Record
---@param value any
---@return boolean
function tensor_age.holds_batch_state(record, value)
  local share, waiting, seen = passes.last_share, { value }, {}
  for _, item in ipairs(share and waiting or {}) do
    if handle.is_tensor(item) then
      if share and is_of_share(record, item, share) then
        return true
      end
    elseif init_snapshot.is_state_table(item) and not seen[item] then
      seen[item] = true
      for _, inner in next, item do
        waiting[#waiting + 1] = (type(inner) == "table" or type(inner) == "cdata") and inner or nil
      end
    end
  end
  return false
end

--- The tensors that a load makes are newer than the last share, but not made from it.
function tensor_age.forget_last_share()
  passes.last_share = nil
end

return tensor_age
