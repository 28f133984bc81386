--- Optimisers. Each is made from (parameters or groups, options).
local adam = require("ddp.optim.adam")

---@class ddp.optim
local optim = {
  SGD = require("ddp.optim.sgd"),
  Adam = adam.Adam,
  AdamW = adam.AdamW,
  RMSprop = require("ddp.optim.rmsprop"),
  lr_scheduler = require("ddp.optim.lr_scheduler"),
}

return optim
