--- What the layers of causal language models share: the cache of keys and values, and the causal mask.
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")

local decoder = {}

--- For each layer, the keys and values of earlier tokens: (N, heads, tokens, features).
---@alias ddp.models.Cache { key: ddp.Tensor, value: ddp.Tensor }[]

--- Adds a layer's new keys and values to the cache, if there is one, and returns all.
---@param cache ddp.models.Cache?
---@param layer integer
---@param key ddp.Tensor
---@param value ddp.Tensor
---@return ddp.Tensor key
---@return ddp.Tensor value
function decoder.with_past(cache, layer, key, value)
  local past = cache and cache[layer]
  if past then
    key, value = ddp.cat({ past.key, key }, 3), ddp.cat({ past.value, value }, 3)
  end
  if cache then
    cache[layer] = { key = key, value = value }
  end
  return key, value
end

--- Checks a call's tokens against the cache.
---@param subject string
---@param ids any
---@param cache any
---@return integer # how many tokens the cache holds
function decoder.past_length(subject, ids, cache)
  local check = checks(subject)
  local shape = check:tensor("input_ids", ids).shape
  check:that("the shape of input_ids", shape, #shape == 2 and shape[2] > 0, "{sequences, tokens}, with tokens")
  check:that("past_key_values", cache, cache == nil or type(cache) == "table", "a table, empty at first")
  local past = cache and cache[1] and cache[1].key
  if past and past:size(1) ~= shape[1] then
    errors.raise("%s: past_key_values holds %d sequences, but input_ids has %d", subject, past:size(1), shape[1])
  end
  return past and past:size(3) or 0
end

--- The given positions, or else those after the cache's. They count from 1.
---@param subject string
---@param ids ddp.Tensor
---@param positions any
---@param past integer
---@return ddp.Tensor # shape (N, T), (1, T) or (T)
function decoder.positions(subject, ids, positions, past)
  local batch, length = unpack(ids.shape)
  if positions == nil then
    return ddp.arange(past + 1, past + length, { device = ids.device })
  end
  local check = checks(subject)
  local shape = check:tensor("position_ids", positions).shape
  local fits = shape[#shape] == length and (#shape == 1 or (#shape == 2 and (shape[1] == batch or shape[1] == 1)))
  check:that("the shape of position_ids", shape, fits, ("{%d, %d} or {%d}"):format(batch, length, length))
  return positions
end

--- The arguments of scaled_dot_product_attention with which each token sees those up to itself, but no padding.
---@param subject string
---@param ids ddp.Tensor
---@param mask any shape (N, earlier tokens + T), 0 for padding
---@param past integer
---@param window integer? how many of the latest tokens each sees, itself included; by default all
---@return { attn_mask: ddp.Tensor?, is_causal: boolean }
function decoder.visible_keys(subject, ids, mask, past, window)
  local batch, length = unpack(ids.shape)
  local slides = window and past + length > window
  if not mask and not slides and (past == 0 or length == 1) then
    return { is_causal = past == 0 }
  end
  local visible = ddp.ones({ length, past + length }, { dtype = "bool", device = ids.device }):tril(past)
  visible = slides and visible:triu(past - window + 1) or visible
  if mask then
    local check = checks(subject)
    local shape = check:tensor("attention_mask", mask).shape
    local fits = #shape == 2 and shape[1] == batch and shape[2] == past + length
    check:that("the shape of attention_mask", shape, fits, ("{%d, %d}"):format(batch, past + length))
    visible = visible:logical_and(mask:ne(0):to(ids.device):reshape(batch, 1, 1, past + length))
  end
  return { attn_mask = visible, is_causal = false }
end

return decoder
