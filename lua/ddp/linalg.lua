--- Linear algebra on matrices and on batches of them. The operator `linalg_inv` is `ddp.linalg.inv`.
local operators = require("ddp.internal.operators")

---@type table<string, function>
local linalg = { matmul = operators.matmul }

for name in next, operators.declared do
  local short = name:match("^linalg_(.*)")
  if short then
    linalg[short] = operators[name]
  end
end

return linalg
