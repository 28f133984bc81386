local LayerNorm = require("ddp.nn.layers.layer_norm")
local Module = require("ddp.nn.module")
local TransformerDecoder = require("ddp.nn.layers.transformer_decoder")
local TransformerDecoderLayer = require("ddp.nn.layers.transformer_decoder_layer")
local TransformerEncoder = require("ddp.nn.layers.transformer_encoder")
local TransformerEncoderLayer = require("ddp.nn.layers.transformer_encoder_layer")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local init = require("ddp.nn.initializers")
local keywords = require("ddp.internal.keywords")
local registry = require("ddp.nn.registry")

--- Transformer(d_model = 512, nhead = 8, num_encoder_layers = 6, num_decoder_layers = 6, dim_feedforward = 2048,
--- dropout = 0.1, activation = "relu", custom_encoder?, custom_decoder?, layer_norm_eps = 1e-5, batch_first = false,
--- norm_first = false, bias = true, device, dtype): an encoder and a decoder, each with a last layer norm. All matrices
--- start from xavier_uniform_.
---@class ddp.nn.Transformer: ddp.nn.Module
local Transformer = Module:extend("Transformer")

local NAMES = {
  "d_model",
  "nhead",
  "num_encoder_layers",
  "num_decoder_layers",
  "dim_feedforward",
  "dropout",
  "activation",
  "custom_encoder",
  "custom_decoder",
  "layer_norm_eps",
  "batch_first",
  "norm_first",
  "bias",
  "device",
  "dtype",
}
local FORWARD_NAMES = {
  "src",
  "tgt",
  "src_mask",
  "tgt_mask",
  "memory_mask",
  "src_key_padding_mask",
  "tgt_key_padding_mask",
  "memory_key_padding_mask",
  "src_is_causal",
  "tgt_is_causal",
  "memory_is_causal",
}

---@param self ddp.nn.Transformer
---@param given table<string, any>
---@param part "encoder"|"decoder"
---@param Stack ddp.nn.Module
---@param Layer ddp.nn.Module
---@return ddp.nn.Module
local function new_part(self, given, part, Stack, Layer)
  local check, custom = checks(self.class_name), given["custom_" .. part]
  if custom ~= nil then
    return check:that("custom_" .. part, custom, registry.record_of(custom), "a module")
  end
  local count = check:integer(("num_%s_layers"):format(part), given[("num_%s_layers"):format(part)], 0, 6)
  local options = { bias = check:boolean("bias", given.bias, true), device = given.device, dtype = given.dtype }
  local width, eps = self.d_model, given.layer_norm_eps
  local layer = Layer(
    width,
    self.nhead,
    given.dim_feedforward,
    given.dropout,
    given.activation,
    eps,
    self.batch_first,
    given.norm_first,
    options
  )
  return Stack(layer, count, LayerNorm(width, eps, options))
end

---@param ... any
function Transformer:init(...)
  local check, given = checks(self.class_name), keywords(self.class_name, NAMES, ...)
  self.d_model, self.nhead = check:integer("d_model", given.d_model, 1, 512), check:integer("nhead", given.nhead, 1, 8)
  self.batch_first = check:boolean("batch_first", given.batch_first, false)
  self.encoder = new_part(self, given, "encoder", TransformerEncoder, TransformerEncoderLayer)
  self.decoder = new_part(self, given, "decoder", TransformerDecoder, TransformerDecoderLayer)
  for _, parameter in ipairs(self:parameters()) do
    if parameter:dim() > 1 then
      init.xavier_uniform_(parameter)
    end
  end
end

--- (src, tgt, src_mask?, tgt_mask?, memory_mask?, src_key_padding_mask?, tgt_key_padding_mask?,
--- memory_key_padding_mask?, src_is_causal = false, tgt_is_causal = false, memory_is_causal = false): `src` is (S, N,
--- d_model) and `tgt` is (T, N, d_model); with batch_first, N leads. The masks are those of MultiheadAttention.
---@param ... any
---@return ddp.Tensor # shaped like `tgt`
function Transformer:forward(...)
  local check, given = checks(self.class_name), keywords(self.class_name, FORWARD_NAMES, ...)
  local src, tgt = check:tensor("src", given.src), check:tensor("tgt", given.tgt)
  local memory = self.encoder(src, given.src_mask, given.src_key_padding_mask, given.src_is_causal)
  return self.decoder(
    tgt,
    memory,
    given.tgt_mask,
    given.memory_mask,
    given.tgt_key_padding_mask,
    given.memory_key_padding_mask,
    given.tgt_is_causal,
    given.memory_is_causal
  )
end

--- generate_square_subsequent_mask(sz, device?, dtype?): a causal mask (sz, sz), with -inf above the diagonal and 0
--- elsewhere. It may be called on the class or on a model.
---@param ... any
---@return ddp.Tensor
function Transformer.generate_square_subsequent_mask(...)
  local check, first = checks("generate_square_subsequent_mask"), ...
  local start = type(first) == "table" and not arguments.is_keywords(first) and 2 or 1
  local size, device, dtype = arguments.parse(check.subject, { "sz", "device", "dtype" }, select(start, ...))
  check:integer("sz", size, 0)
  return ddp.full({ size, size }, -math.huge, { device = device, dtype = dtype or "float32" }):triu(1)
end

return Transformer
