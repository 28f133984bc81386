local loss = require("ddp.nn.layers.loss")

--- L1Loss(reduction = "mean"): the absolute error, as F.l1_loss.
---@class ddp.nn.L1Loss: ddp.nn.FunctionLayer
local L1Loss = loss.define("L1Loss", { call = "l1_loss", settings = { "reduction" } })

return L1Loss
