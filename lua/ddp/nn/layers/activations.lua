--- The activations that have no parameters and no file of their own.
local function_layer = require("ddp.nn.layers.function_layer")

local define, number, reader = function_layer.define, function_layer.number, function_layer.reader

local classes = {}

--- ELU(alpha = 1, inplace = false): x where it is positive, and alpha * (exp(x) - 1) elsewhere.
---@class ddp.nn.ELU: ddp.nn.FunctionLayer
classes.ELU = define("ELU", { call = "elu", settings = { "alpha", "inplace" }, readers = { alpha = number(1) } })

--- CELU(alpha = 1, inplace = false): x where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere.
---@class ddp.nn.CELU: ddp.nn.FunctionLayer
classes.CELU = define("CELU", { call = "celu", settings = { "alpha", "inplace" }, readers = { alpha = number(1) } })

--- SELU(inplace = false): ELU with the scales that keep a mean of 0 and a variance of 1.
---@class ddp.nn.SELU: ddp.nn.FunctionLayer
classes.SELU = define("SELU", { call = "selu", settings = { "inplace" } })

--- Mish(inplace = false): x * tanh(softplus(x)).
---@class ddp.nn.Mish: ddp.nn.FunctionLayer
classes.Mish = define("Mish", { call = "mish", settings = { "inplace" } })

--- ReLU6(inplace = false): x, held between 0 and 6.
---@class ddp.nn.ReLU6: ddp.nn.FunctionLayer
classes.ReLU6 = define("ReLU6", { call = "relu6", settings = { "inplace" } })

--- RReLU(lower = 1 / 8, upper = 1 / 3, inplace = false): LeakyReLU with slopes that are drawn in training.
---@class ddp.nn.RReLU: ddp.nn.FunctionLayer
classes.RReLU = define("RReLU", {
  call = "rrelu",
  settings = { "lower", "upper", "inplace" },
  readers = { lower = number(1 / 8), upper = number(1 / 3) },
  passed = { "lower", "upper", "training", "inplace" },
})

--- Hardtanh(min_val = -1, max_val = 1, inplace = false): x, held between two bounds.
---@class ddp.nn.Hardtanh: ddp.nn.FunctionLayer
classes.Hardtanh = define("Hardtanh", {
  call = "hardtanh",
  settings = { "min_val", "max_val", "inplace" },
  readers = { min_val = number(-1), max_val = number(1) },
})

--- Hardsigmoid(inplace = false): x / 6 + 1 / 2, held between 0 and 1.
---@class ddp.nn.Hardsigmoid: ddp.nn.FunctionLayer
classes.Hardsigmoid = define("Hardsigmoid", { call = "hardsigmoid", settings = { "inplace" } })

--- Hardswish(inplace = false): x * hardsigmoid(x).
---@class ddp.nn.Hardswish: ddp.nn.FunctionLayer
classes.Hardswish = define("Hardswish", { call = "hardswish", settings = { "inplace" } })

--- Hardshrink(lambd = 0.5): x, or 0 where it is within `lambd` of 0.
---@class ddp.nn.Hardshrink: ddp.nn.FunctionLayer
classes.Hardshrink =
  define("Hardshrink", { call = "hardshrink", settings = { "lambd" }, readers = { lambd = number(0.5) } })

--- Softshrink(lambd = 0.5): x, moved towards 0 by up to `lambd`.
---@class ddp.nn.Softshrink: ddp.nn.FunctionLayer
classes.Softshrink = define(
  "Softshrink",
  { call = "softshrink", settings = { "lambd" }, readers = { lambd = reader("number", 0, math.huge, 0.5) } }
)

--- Tanhshrink(): x - tanh(x).
---@class ddp.nn.Tanhshrink: ddp.nn.FunctionLayer
classes.Tanhshrink = define("Tanhshrink", { call = "tanhshrink", settings = {} })

--- Softsign(): x / (1 + |x|).
---@class ddp.nn.Softsign: ddp.nn.FunctionLayer
classes.Softsign = define("Softsign", { call = "softsign", settings = {} })

--- LogSigmoid(): log(sigmoid(x)).
---@class ddp.nn.LogSigmoid: ddp.nn.FunctionLayer
classes.LogSigmoid = define("LogSigmoid", { call = "logsigmoid", settings = {} })

--- Threshold(threshold, value, inplace = false): x where it is above the threshold, and `value` elsewhere.
---@class ddp.nn.Threshold: ddp.nn.FunctionLayer
classes.Threshold = define("Threshold", {
  call = "threshold",
  settings = { "threshold", "value", "inplace" },
  readers = { threshold = number(), value = number() },
})

--- GLU(dim = -1): a * sigmoid(b), for the halves a and b of a dimension.
---@class ddp.nn.GLU: ddp.nn.FunctionLayer
classes.GLU = define("GLU", { call = "glu", settings = { "dim" }, readers = { dim = reader("dimension", -1) } })

--- Softmin(dim): softmax of -x along a dimension.
---@class ddp.nn.Softmin: ddp.nn.FunctionLayer
classes.Softmin = define("Softmin", { call = "softmin", settings = { "dim" }, readers = { dim = reader("dimension") } })

return classes
