--- Checks for the authors of layers. Each is loaded on first use.
local CHECKS = { gradcheck = true, check_distributed = true }

return setmetatable({}, {
  lazy = { CHECKS },
  __index = function(_, name)
    return CHECKS[name] and require("ddp.testing." .. name) or nil
  end,
})
