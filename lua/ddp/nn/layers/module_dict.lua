local Dictionary = require("ddp.nn.layers.dictionary")

--- ModuleDict(modules?): holds modules by name, in the order in which they were added. It takes what `update` does.
---@class ddp.nn.ModuleDict: ddp.nn.Dictionary
local ModuleDict = Dictionary:extend("ModuleDict")
ModuleDict.entry_kind = "module"

---@param modules table?
function ModuleDict:init(modules)
  if modules ~= nil then
    self:update(modules)
  end
end

return ModuleDict
