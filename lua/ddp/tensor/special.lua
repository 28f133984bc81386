--- Special functions, under the names of torch.special.
local operators = require("ddp.internal.operators")

local OPERATORS = { expit = "sigmoid", gammaln = "lgamma", psi = "digamma" }
local SAME_NAMES = "digamma erf erfc erfinv exp2 expm1 log1p log_softmax logit logsumexp polygamma round sinc softmax "
  .. "xlog1py xlogy"
for name in SAME_NAMES:gmatch("%S+") do
  OPERATORS[name] = name
end

local special = {}
for name, operator in pairs(OPERATORS) do
  special[name] = operators[operator]
end

return special
