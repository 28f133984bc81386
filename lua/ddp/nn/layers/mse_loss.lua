local loss = require("ddp.nn.layers.loss")

--- MSELoss(reduction = "mean"): the squared error, as F.mse_loss.
---@class ddp.nn.MSELoss: ddp.nn.FunctionLayer
local MSELoss = loss.define("MSELoss", { call = "mse_loss", settings = { "reduction" } })

return MSELoss
