--- The toy data of several examples: points in three overlapping clouds, far from the origin.
local ddp = require("ddp")

local FEATURES, CLASSES = 8, 3

---@param count integer
---@param dtype string
---@return ddp.Tensor points shape (count, 8)
---@return ddp.Tensor labels from 1 to 3
return function(count, dtype)
  local labels = ddp.randint(1, CLASSES, { count }, { device = "cpu" })
  local centres = ddp.arange(CLASSES * FEATURES, { dtype = dtype, device = "cpu" }):sin():view(CLASSES, FEATURES)
  return 5 + 2 * centres[labels] + ddp.randn(count, FEATURES, { dtype = dtype, device = "cpu" }), labels
end
