--- Optimisers. Each is made from (parameters or groups, options).
local adam = require("ddp.optim.adam")
local adaptive = require("ddp.optim.adaptive")

---@class ddp.optim
---@field [string] any
local optim = {
  Optimizer = require("ddp.optim.optimizer"),
  SGD = require("ddp.optim.sgd"),
  Adam = adam.Adam,
  AdamW = adam.AdamW,
  RMSprop = require("ddp.optim.rmsprop"),
  Adadelta = adaptive.Adadelta,
  Adafactor = require("ddp.optim.adafactor"),
  Adagrad = adaptive.Adagrad,
  Adamax = adaptive.Adamax,
  NAdam = adaptive.NAdam,
  RAdam = adaptive.RAdam,
  LBFGS = require("ddp.optim.lbfgs"),
  Lion = require("ddp.optim.lion"),
  Muon = require("ddp.optim.muon"),
  lr_scheduler = require("ddp.optim.lr_scheduler"),
}

--- It lies above this folder, since it needs modules. Only its public name is here.
local LAZY = { swa_utils = true }

return setmetatable(optim, {
  lazy = { LAZY },
  __index = function(_, name)
    if LAZY[name] then
      optim[name] = require("ddp.swa_utils")
    end
    return rawget(optim, name)
  end,
})
