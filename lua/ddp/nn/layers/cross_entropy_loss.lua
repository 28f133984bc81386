local loss = require("ddp.nn.layers.loss")

--- CrossEntropyLoss(weight?, ignore_index = -100, reduction = "mean", label_smoothing = 0): the cross entropy of logits
--- against labels from 1 or against probabilities, as F.cross_entropy.
---@class ddp.nn.CrossEntropyLoss: ddp.nn.FunctionLayer
local CrossEntropyLoss = loss.define("CrossEntropyLoss", {
  call = "cross_entropy",
  settings = { "weight", "ignore_index", "reduction", "label_smoothing" },
  readers = { label_smoothing = loss.reader("number", 0, 1, 0) },
})

return CrossEntropyLoss
