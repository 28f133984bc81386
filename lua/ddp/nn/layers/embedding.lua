local Module = require("ddp.nn.module")
local Parameter = require("ddp.nn.parameter")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local from_pretrained = require("ddp.nn.layers.pretrained_embedding")
local init = require("ddp.nn.initializers")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- Embedding(num_embeddings, embedding_dim, padding_idx?, max_norm?, norm_type = 2, scale_grad_by_freq = false,
--- sparse = false, _weight, _freeze = false, device, dtype): a learned vector for each id. Ids, and `padding_idx`,
--- count from 1.
---@class ddp.nn.Embedding: ddp.nn.Module
local Embedding = Module:extend("Embedding")

local SETTINGS = { "padding_idx", "max_norm", "norm_type", "scale_grad_by_freq", "sparse" }
local NAMES = { "num_embeddings", "embedding_dim", unpack(SETTINGS) }
table.move({ "_weight", "_freeze", "device", "dtype" }, 1, 4, #NAMES + 1, NAMES)

---@param ... any
function Embedding:init(...)
  local check, given = checks(self.class_name), keywords(self.class_name, NAMES, ...)
  local count = check:integer("num_embeddings", given.num_embeddings, 0)
  self.num_embeddings, self.embedding_dim = count, check:integer("embedding_dim", given.embedding_dim, 0)
  local padding = given.padding_idx
  if padding ~= nil then
    local is_id = type(padding) == "number" and padding % 1 == 0 and padding ~= 0 and math.abs(padding) <= count
    check:that("padding_idx", padding, is_id, ("an id, and those count from 1 to %d"):format(count))
    self.padding_idx = padding < 0 and count + 1 + padding or padding
  end
  self.max_norm = given.max_norm ~= nil and check:number("max_norm", given.max_norm, 0, math.huge) or nil
  self.norm_type = given.norm_type == math.huge and math.huge
    or check:number("norm_type", given.norm_type, -math.huge, math.huge, 2)
  self.scale_grad_by_freq = check:boolean("scale_grad_by_freq", given.scale_grad_by_freq, false)
  self.sparse = check:boolean("sparse", given.sparse, false)

  local is_trained = not check:boolean("_freeze", given._freeze, false)
  if given._weight == nil then
    local options = { device = given.device, dtype = given.dtype or "float32" }
    self.weight = Parameter(ddp.empty({ count, self.embedding_dim }, options), is_trained)
    self:reset_parameters()
  else
    local shape = check:tensor("_weight", given._weight).shape
    local fits = #shape == 2 and shape[1] == count and shape[2] == self.embedding_dim
    check:that("the shape of _weight", shape, fits, ("{%d, %d}"):format(count, self.embedding_dim))
    self.weight = Parameter(given._weight, is_trained)
  end
end

--- Draws each vector from the standard normal distribution. That of `padding_idx` is zero.
function Embedding:reset_parameters()
  local weight = init.normal_(self.weight):detach()
  if self.padding_idx then
    weight[self.padding_idx]:zero_()
  end
end

---@param ids ddp.Tensor int64, of any shape
---@return ddp.Tensor # shape (..., embedding_dim)
function Embedding:forward(ids)
  local padding, by_frequency = self.padding_idx, self.scale_grad_by_freq
  return operators.embedding(ids, self.weight, padding, self.max_norm, self.norm_type, by_frequency, self.sparse)
end

---@return string
function Embedding:extra_repr()
  local shown = {}
  for _, name in ipairs(SETTINGS) do
    shown[#shown + 1] = self[name] and (name ~= "norm_type" or self[name] ~= 2) and name or nil
  end
  local settings = #shown > 0 and ", " .. printing.settings(self, unpack(shown)) or ""
  return ("%d, %d%s"):format(self.num_embeddings, self.embedding_dim, settings)
end

--- from_pretrained(embeddings, freeze = true, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse): a layer
--- on the memory of `embeddings`. Call it on the class, with a dot or a colon.
---@param ... any
---@return ddp.nn.Embedding
function Embedding.from_pretrained(...)
  return from_pretrained(Embedding, { "embeddings", "freeze", unpack(SETTINGS) }, ...)
end

return Embedding
