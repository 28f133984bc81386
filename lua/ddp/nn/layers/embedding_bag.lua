local Embedding = require("ddp.nn.layers.embedding")
local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local from_pretrained = require("ddp.nn.layers.pretrained_embedding")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- EmbeddingBag(num_embeddings, embedding_dim, max_norm?, norm_type = 2, scale_grad_by_freq = false, mode = "mean",
--- sparse = false, _weight, include_last_offset = false, padding_idx?, device, dtype): the sum, mean or maximum of the
--- learned vectors of each bag of ids. Ids, offsets and `padding_idx` count from 1.
---@class ddp.nn.EmbeddingBag: ddp.nn.Module
local EmbeddingBag = Module:extend("EmbeddingBag")

local NAMES = {
  "num_embeddings",
  "embedding_dim",
  "max_norm",
  "norm_type",
  "scale_grad_by_freq",
  "mode",
  "sparse",
  "_weight",
  "include_last_offset",
  "padding_idx",
  "device",
  "dtype",
}
local PRETRAINED_NAMES = {
  "embeddings",
  "freeze",
  "max_norm",
  "norm_type",
  "scale_grad_by_freq",
  "mode",
  "sparse",
  "include_last_offset",
  "padding_idx",
}

---@param ... any
function EmbeddingBag:init(...)
  local check, given = checks(self.class_name), keywords(self.class_name, NAMES, ...)
  self.mode = check:choice("mode", given.mode, { "sum", "mean", "max" }, "mean")
  self.include_last_offset = check:boolean("include_last_offset", given.include_last_offset, false)
  local count, width = given.num_embeddings, given.embedding_dim
  given.num_embeddings, given.embedding_dim, given.mode, given.include_last_offset = nil, nil, nil, nil
  Embedding.init(self --[[@as any]], count, width, next(given) and given)
end

EmbeddingBag.reset_parameters = Embedding.reset_parameters

--- (input, offsets?, per_sample_weights?): a vector for each row of `input`, or for each offset into a list of ids.
---@param ... any
---@return ddp.Tensor # shape (bags, embedding_dim)
function EmbeddingBag:forward(...)
  local ids, offsets, factors = arguments.parse(self.class_name, { "input", "offsets", "per_sample_weights" }, ...)
  return operators.embedding_bag(
    ids,
    self.weight,
    offsets,
    self.max_norm,
    self.norm_type,
    self.scale_grad_by_freq,
    self.mode,
    self.sparse,
    factors,
    self.include_last_offset,
    self.padding_idx
  )
end

---@return string
function EmbeddingBag:extra_repr()
  return Embedding.extra_repr(self --[[@as any]]) .. ", " .. printing.settings(self, "mode")
end

--- from_pretrained(embeddings, freeze = true, max_norm, norm_type, scale_grad_by_freq, mode, sparse,
--- include_last_offset, padding_idx): a layer on the memory of `embeddings`. Call it with a dot or a colon.
---@param ... any
---@return ddp.nn.EmbeddingBag
function EmbeddingBag.from_pretrained(...)
  return from_pretrained(EmbeddingBag, PRETRAINED_NAMES, ...)
end

return EmbeddingBag
