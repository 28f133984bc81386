local Dictionary = require("ddp.nn.layers.dictionary")

--- ParameterDict(parameters?): holds parameters by name, in the order in which they were added. It takes what `update`
--- does. Any tensor that it is given becomes a parameter.
---@class ddp.nn.ParameterDict: ddp.nn.Dictionary
local ParameterDict = Dictionary:extend("ParameterDict")
ParameterDict.entry_kind, ParameterDict.makes_parameters = "parameter", true

---@param parameters table?
function ParameterDict:init(parameters)
  if parameters ~= nil then
    self:update(parameters)
  end
end

return ParameterDict
