local loss = require("ddp.nn.layers.loss")

--- BCEWithLogitsLoss(weight?, reduction = "mean", pos_weight?): the cross entropy of sigmoid(input) against
--- probabilities, as F.binary_cross_entropy_with_logits.
---@class ddp.nn.BCEWithLogitsLoss: ddp.nn.FunctionLayer
local BCEWithLogitsLoss = loss.define("BCEWithLogitsLoss", {
  call = "binary_cross_entropy_with_logits",
  settings = { "weight", "reduction", "pos_weight" },
  readers = { pos_weight = loss.tensor },
})

return BCEWithLogitsLoss
