local Dropout = require("ddp.nn.layers.dropout")
local GELU = require("ddp.nn.layers.gelu")
local LayerNorm = require("ddp.nn.layers.layer_norm")
local Linear = require("ddp.nn.layers.linear")
local Module = require("ddp.nn.module")
local MultiheadAttention = require("ddp.nn.layers.multihead_attention")
local ReLU = require("ddp.nn.layers.relu")
local checks = require("ddp.internal.checks")
local keywords = require("ddp.internal.keywords")

--- TransformerBlock(d_model, nhead, dim_feedforward = 2048, dropout = 0.1, activation = "relu", layer_norm_eps = 1e-5,
--- batch_first = false, norm_first = false, bias = true, device, dtype): attention and a feed-forward network, each
--- with a residual connection and a layer norm. `activation` is "relu", "gelu", a function or a module.
---@class ddp.nn.TransformerBlock: ddp.nn.Module
---@field attention_names string[]
local TransformerBlock = Module:extend("TransformerBlock")

local NAMES = {
  "d_model",
  "nhead",
  "dim_feedforward",
  "dropout",
  "activation",
  "layer_norm_eps",
  "batch_first",
  "norm_first",
  "bias",
  "device",
  "dtype",
}
local ACTIVATIONS = { relu = ReLU, gelu = GELU }

---@param ... any
function TransformerBlock:init(...)
  local check, given = checks(self.class_name), keywords(self.class_name, NAMES, ...)
  local width, heads = check:integer("d_model", given.d_model, 1), check:integer("nhead", given.nhead, 1)
  check:that("d_model", width, width % heads == 0, ("a multiple of nhead (%d)"):format(heads))
  local inner = check:integer("dim_feedforward", given.dim_feedforward, 1, 2048)
  local rate = check:number("dropout", given.dropout, 0, 1, 0.1)
  local eps = check:number("layer_norm_eps", given.layer_norm_eps, 0, math.huge, 1e-5)
  local batch_first = check:boolean("batch_first", given.batch_first, false)
  local options = { bias = check:boolean("bias", given.bias, true), device = given.device, dtype = given.dtype }
  self.norm_first = check:boolean("norm_first", given.norm_first, false)

  for _, name in ipairs(self.attention_names) do
    self[name] = MultiheadAttention(width, heads, rate, nil, false, false, width, width, batch_first, options)
  end
  self.linear1 = Linear(width, inner, options)
  self.dropout = Dropout(rate)
  self.linear2 = Linear(inner, width, options)
  for branch = 1, #self.attention_names + 1 do
    self["norm" .. branch] = LayerNorm(width, eps, options)
  end
  for branch = 1, #self.attention_names + 1 do
    self["dropout" .. branch] = Dropout(rate)
  end
  if given.activation == nil or type(given.activation) == "string" then
    self.activation = ACTIVATIONS[check:choice("activation", given.activation, { "relu", "gelu" }, "relu")]()
  else
    self.activation = check:callable("activation", given.activation)
  end
end

local block = { Base = TransformerBlock }

--- Adds a branch to `x`, with the norm before the branch or after the sum.
---@param layer ddp.nn.TransformerBlock
---@param norm ddp.nn.Module
---@param dropout ddp.nn.Module
---@param branch fun(layer: ddp.nn.TransformerBlock, x: ddp.Tensor, ...: any): ddp.Tensor
---@param x ddp.Tensor
---@param ... any the branch's other arguments
---@return ddp.Tensor
function block.residual(layer, norm, dropout, branch, x, ...)
  if layer.norm_first then
    return x + dropout(branch(layer, norm(x), ...))
  end
  return norm(x + dropout(branch(layer, x, ...)))
end

---@param layer ddp.nn.TransformerBlock
---@param x ddp.Tensor
---@param mask ddp.Tensor?
---@param padding ddp.Tensor?
---@param is_causal boolean?
---@return ddp.Tensor
function block.self_attention(layer, x, mask, padding, is_causal)
  return (layer.self_attn(x, x, x, padding, false, mask, true, is_causal))
end

---@param layer ddp.nn.TransformerBlock
---@param x ddp.Tensor
---@return ddp.Tensor
function block.feed_forward(layer, x)
  return layer.linear2(layer.dropout(layer.activation(layer.linear1(x))))
end

return block
