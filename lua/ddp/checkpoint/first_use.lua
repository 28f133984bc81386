--- Tells whether parameters were made after their module was first saved or loaded. Tensor ids only rise, so comparing
--- ids compares ages.
local ddp = require("ddp")

local first_use = {}

---@type table<ddp.nn.Record, integer>
local first_uses = setmetatable({}, { __mode = "k" })

--- Notes that a module has been saved or loaded.
---@param record ddp.nn.Record
function first_use.note(record)
  first_uses[record] = first_uses[record] or ddp.empty({ 0 }, { device = "cpu" }).id
end

--- Whether parameters were all made after their module was first saved or loaded. A file without them is then an
--- earlier state of this model, and not another model.
---@param record ddp.nn.Record
---@param parameters ddp.Tensor[]
---@return boolean
function first_use.precedes(record, parameters)
  for _, parameter in ipairs(parameters) do
    if parameter.id < (first_uses[record] or math.huge) then
      return false
    end
  end
  return first_uses[record] ~= nil
end

return first_use
