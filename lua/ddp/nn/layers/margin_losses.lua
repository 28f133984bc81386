--- The classes of the losses that ask for a margin.
local function_layer = require("ddp.nn.layers.function_layer")
local loss = require("ddp.nn.layers.loss")

local define, flag, number, reader = loss.define, function_layer.flag, function_layer.number, loss.reader

local classes = {}

--- SoftMarginLoss(reduction = "mean"): F.soft_margin_loss with these settings.
---@class ddp.nn.SoftMarginLoss: ddp.nn.FunctionLayer
classes.SoftMarginLoss = define("SoftMarginLoss", { call = "soft_margin_loss", settings = { "reduction" } })

--- MultiLabelSoftMarginLoss(weight?, reduction = "mean"): F.multilabel_soft_margin_loss with these settings.
---@class ddp.nn.MultiLabelSoftMarginLoss: ddp.nn.FunctionLayer
classes.MultiLabelSoftMarginLoss =
  define("MultiLabelSoftMarginLoss", { call = "multilabel_soft_margin_loss", settings = { "weight", "reduction" } })

--- MarginRankingLoss(margin = 0, reduction = "mean"): F.margin_ranking_loss with these settings. It takes input1,
--- input2, target.
---@class ddp.nn.MarginRankingLoss: ddp.nn.FunctionLayer
classes.MarginRankingLoss = define("MarginRankingLoss", {
  call = "margin_ranking_loss",
  settings = { "margin", "reduction" },
  readers = { margin = number(0) },
  inputs = { "input1", "input2", "target" },
})

--- HingeEmbeddingLoss(margin = 1, reduction = "mean"): F.hinge_embedding_loss with these settings.
---@class ddp.nn.HingeEmbeddingLoss: ddp.nn.FunctionLayer
classes.HingeEmbeddingLoss = define(
  "HingeEmbeddingLoss",
  { call = "hinge_embedding_loss", settings = { "margin", "reduction" }, readers = { margin = number(1) } }
)

--- CosineEmbeddingLoss(margin = 0, reduction = "mean"): F.cosine_embedding_loss with these settings. It takes input1,
--- input2, target.
---@class ddp.nn.CosineEmbeddingLoss: ddp.nn.FunctionLayer
classes.CosineEmbeddingLoss = define("CosineEmbeddingLoss", {
  call = "cosine_embedding_loss",
  settings = { "margin", "reduction" },
  readers = { margin = number(0) },
  inputs = { "input1", "input2", "target" },
})

--- TripletMarginLoss(margin = 1, p = 2, eps = 1e-6, swap = false, reduction = "mean"): F.triplet_margin_loss with these
--- settings. It takes anchor, positive, negative.
---@class ddp.nn.TripletMarginLoss: ddp.nn.FunctionLayer
classes.TripletMarginLoss = define("TripletMarginLoss", {
  call = "triplet_margin_loss",
  settings = { "margin", "p", "eps", "swap", "reduction" },
  readers = {
    margin = reader("number", 0, math.huge, 1),
    p = function_layer.norm_type,
    eps = number(1e-6),
    swap = flag,
  },
  inputs = { "anchor", "positive", "negative" },
})

--- MultiMarginLoss(p = 1, margin = 1, weight?, reduction = "mean"): F.multi_margin_loss with these settings.
---@class ddp.nn.MultiMarginLoss: ddp.nn.FunctionLayer
classes.MultiMarginLoss = define("MultiMarginLoss", {
  call = "multi_margin_loss",
  settings = { "p", "margin", "weight", "reduction" },
  readers = { p = reader("integer", 1, 1), margin = number(1) },
})

return classes
