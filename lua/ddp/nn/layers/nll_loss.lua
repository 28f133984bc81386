local loss = require("ddp.nn.layers.loss")

--- NLLLoss(weight?, ignore_index = -100, reduction = "mean"): the negative log-likelihood of labels from 1, given
--- log-probabilities, as F.nll_loss.
---@class ddp.nn.NLLLoss: ddp.nn.FunctionLayer
local NLLLoss = loss.define("NLLLoss", { call = "nll_loss", settings = { "weight", "ignore_index", "reduction" } })

return NLLLoss
