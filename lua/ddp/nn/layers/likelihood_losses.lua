--- The classes of the losses that are likelihoods and divergences.
local function_layer = require("ddp.nn.layers.function_layer")
local loss = require("ddp.nn.layers.loss")

local define, flag, number, reader = loss.define, function_layer.flag, function_layer.number, loss.reader

local classes = {}

--- BCELoss(weight?, reduction = "mean"): F.binary_cross_entropy with these settings.
---@class ddp.nn.BCELoss: ddp.nn.FunctionLayer
classes.BCELoss = define("BCELoss", { call = "binary_cross_entropy", settings = { "weight", "reduction" } })

--- HuberLoss(reduction = "mean", delta = 1): F.huber_loss with these settings.
---@class ddp.nn.HuberLoss: ddp.nn.FunctionLayer
classes.HuberLoss = define(
  "HuberLoss",
  { call = "huber_loss", settings = { "reduction", "delta" }, readers = { delta = reader("number", 0, math.huge, 1) } }
)

--- KLDivLoss(reduction = "mean", log_target = false): F.kl_div with these settings.
---@class ddp.nn.KLDivLoss: ddp.nn.FunctionLayer
classes.KLDivLoss = define("KLDivLoss", {
  call = "kl_div",
  settings = { "reduction", "log_target" },
  readers = {
    reduction = reader("choice", { "mean", "sum", "none", "global_mean", "batchmean" }, "mean"),
    log_target = flag,
  },
})

--- PoissonNLLLoss(log_input = true, full = false, eps = 1e-8, reduction = "mean"): F.poisson_nll_loss with these
--- settings.
---@class ddp.nn.PoissonNLLLoss: ddp.nn.FunctionLayer
classes.PoissonNLLLoss = define("PoissonNLLLoss", {
  call = "poisson_nll_loss",
  settings = { "log_input", "full", "eps", "reduction" },
  readers = { log_input = reader("boolean", true), full = flag, eps = number(1e-8) },
})

--- GaussianNLLLoss(full = false, eps = 1e-6, reduction = "mean"): F.gaussian_nll_loss with these settings. It takes
--- input, target, var.
---@class ddp.nn.GaussianNLLLoss: ddp.nn.FunctionLayer
classes.GaussianNLLLoss = define("GaussianNLLLoss", {
  call = "gaussian_nll_loss",
  settings = { "full", "eps", "reduction" },
  readers = { full = flag, eps = number(1e-6) },
  inputs = { "input", "target", "var" },
})

--- CTCLoss(blank = 1, reduction = "mean", zero_infinity = false): F.ctc_loss with these settings. It takes log_probs,
--- targets, input_lengths, target_lengths.
---@class ddp.nn.CTCLoss: ddp.nn.FunctionLayer
classes.CTCLoss = define("CTCLoss", {
  call = "ctc_loss",
  settings = { "blank", "reduction", "zero_infinity" },
  readers = { blank = reader("integer", 1, 1), zero_infinity = flag },
  inputs = { "log_probs", "targets", "input_lengths", "target_lengths" },
})

return classes
