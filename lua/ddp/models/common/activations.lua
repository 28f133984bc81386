--- The activations that a config.json may name.
local nn = require("ddp").nn

local activations = {}

activations.NAMES = { "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu", "relu", "silu", "swish", "tanh" }

local CLASSES = { gelu = "GELU", relu = "ReLU", silu = "SiLU", swish = "SiLU", tanh = "Tanh" }

---@param name string one of NAMES
---@return ddp.nn.Module
function activations.new(name)
  return CLASSES[name] and nn[CLASSES[name]]() or nn.GELU("tanh")
end

return activations
