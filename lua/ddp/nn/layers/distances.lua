--- Layers that compare pairs of vectors.
local function_layer = require("ddp.nn.layers.function_layer")

local define, number, reader = function_layer.define, function_layer.number, function_layer.reader

local classes = {}

--- CosineSimilarity(dim = 2, eps = 1e-8): the cosine of the angle between the vectors of two inputs.
---@class ddp.nn.CosineSimilarity: ddp.nn.FunctionLayer
classes.CosineSimilarity = define("CosineSimilarity", {
  call = "cosine_similarity",
  settings = { "dim", "eps" },
  readers = { dim = reader("dimension", 2), eps = reader("number", 0, math.huge, 1e-8) },
  inputs = { "x1", "x2" },
})

--- PairwiseDistance(p = 2, eps = 1e-6, keepdim = false): the p-norm of the difference of two inputs.
---@class ddp.nn.PairwiseDistance: ddp.nn.FunctionLayer
classes.PairwiseDistance = define("PairwiseDistance", {
  call = "pairwise_distance",
  settings = { "p", "eps", "keepdim" },
  readers = { p = function_layer.norm_type, eps = number(1e-6), keepdim = function_layer.flag },
  inputs = { "x1", "x2" },
})

return classes
