local Module = require("ddp.nn.module")

--- Identity(...): returns its input. It takes any arguments and ignores them, so that it can stand in for another
--- layer.
---@class ddp.nn.Identity: ddp.nn.Module
local Identity = Module:extend("Identity")

function Identity.init() end

---@param ... any
---@return any ...
function Identity:forward(...)
  return ...
end

return Identity
