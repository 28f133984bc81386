local Linear = require("ddp.nn.layers.linear")
local Module = require("ddp.nn.module")
local Parameter = require("ddp.nn.parameter")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local init = require("ddp.nn.initializers")
local keywords = require("ddp.internal.keywords")
local masks = require("ddp.nn.layers.multihead_masks")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")
local second_results = require("ddp.internal.second_results")

--- MultiheadAttention(embed_dim, num_heads, dropout = 0, bias = true, add_bias_kv = false, add_zero_attn = false, kdim,
--- vdim, batch_first = false, device, dtype): scaled dot-product attention in several heads, with learned projections
--- before and after.
---@class ddp.nn.MultiheadAttention: ddp.nn.Module
local MultiheadAttention = Module:extend("MultiheadAttention")

local NAMES = {
  "embed_dim",
  "num_heads",
  "dropout",
  "bias",
  "add_bias_kv",
  "add_zero_attn",
  "kdim",
  "vdim",
  "batch_first",
  "device",
  "dtype",
}
local FORWARD_NAMES =
  { "query", "key", "value", "key_padding_mask", "need_weights", "attn_mask", "average_attn_weights", "is_causal" }

---@param ... any
function MultiheadAttention:init(...)
  local check, given = checks(self.class_name), keywords(self.class_name, NAMES, ...)
  local width = check:integer("embed_dim", given.embed_dim, 1)
  self.embed_dim, self.num_heads = width, check:integer("num_heads", given.num_heads, 1)
  check:that("embed_dim", width, width % self.num_heads == 0, ("a multiple of num_heads (%d)"):format(self.num_heads))
  self.head_dim = width / self.num_heads
  self.kdim, self.vdim = check:integer("kdim", given.kdim, 1, width), check:integer("vdim", given.vdim, 1, width)
  self.dropout = check:number("dropout", given.dropout, 0, 1, 0)
  self.add_zero_attn = check:boolean("add_zero_attn", given.add_zero_attn, false)
  self.batch_first = check:boolean("batch_first", given.batch_first, false)
  local has_bias = check:boolean("bias", given.bias, true)

  local function parameter(...)
    return Parameter(ddp.empty({ ... }, { device = given.device, dtype = given.dtype or "float32" }))
  end
  if self.kdim == width and self.vdim == width then
    self.in_proj_weight = parameter(3 * width, width)
  else
    self.q_proj_weight = parameter(width, width)
    self.k_proj_weight = parameter(width, self.kdim)
    self.v_proj_weight = parameter(width, self.vdim)
  end
  self.in_proj_bias = has_bias and parameter(3 * width) or nil
  self.out_proj = Linear(width, width, { bias = has_bias, device = given.device, dtype = given.dtype })
  if check:boolean("add_bias_kv", given.add_bias_kv, false) then
    self.bias_k = parameter(1, 1, width)
    self.bias_v = parameter(1, 1, width)
  end
  self:reset_parameters()
end

--- Draws the projections anew.
function MultiheadAttention:reset_parameters()
  local packed = self.in_proj_weight
  for _, weight in ipairs(packed and { packed } or { self.q_proj_weight, self.k_proj_weight, self.v_proj_weight }) do
    init.xavier_uniform_(weight)
  end
  self.out_proj:reset_parameters()
  if self.in_proj_bias then
    init.zeros_(self.in_proj_bias)
    init.zeros_(self.out_proj.bias)
  end
  if self.bias_k then
    init.xavier_normal_(self.bias_k)
    init.xavier_normal_(self.bias_v)
  end
end

---@param self ddp.nn.MultiheadAttention
---@param query ddp.Tensor
---@param key ddp.Tensor
---@param value ddp.Tensor
local function check_shapes(self, query, key, value)
  local q, k, v = query.shape, key.shape, value.shape
  local ndim, batch = #q, self.batch_first and 1 or 2
  local fits = (ndim == 2 or ndim == 3) and #k == ndim and #v == ndim
  fits = fits and q[ndim] == self.embed_dim and k[ndim] == self.kdim and v[ndim] == self.vdim
  if not (fits and k[1] == v[1] and (ndim == 2 or (k[2] == v[2] and q[batch] == k[batch]))) then
    local expected = self.batch_first and "(N, L, %d), (N, S, %d) and (N, S, %d)"
      or "(L, N, %d), (S, N, %d) and (S, N, %d)"
    errors.raise(
      "%s: query, key and value must have shapes %s, or all lack N, but have {%s}, {%s} and {%s}",
      self.class_name,
      expected:format(self.embed_dim, self.kdim, self.vdim),
      table.concat(q, ", "),
      table.concat(k, ", "),
      table.concat(v, ", ")
    )
  end
end

--- Returns the projected queries, keys and values, each as (N, heads, length, head_dim).
---@param self ddp.nn.MultiheadAttention
---@param inputs ddp.Tensor[]
---@return ddp.Tensor[]
local function project(self, inputs)
  local packed, parts = self.in_proj_weight, {}
  if packed and rawequal(inputs[1], inputs[2]) and rawequal(inputs[2], inputs[3]) then
    parts = operators.linear(inputs[1], packed, self.in_proj_bias):chunk(3, -1)
  else
    local weights = packed and packed:chunk(3) or { self.q_proj_weight, self.k_proj_weight, self.v_proj_weight }
    local biases = self.in_proj_bias and self.in_proj_bias:chunk(3) or {}
    for i, input in ipairs(inputs) do
      parts[i] = operators.linear(input, weights[i], biases[i])
    end
  end
  for i, part in ipairs(parts) do
    local is_batched = part:dim() == 3
    local heads = part:reshape(part:size(1), is_batched and part:size(2) or 1, self.num_heads, self.head_dim)
    parts[i] = is_batched and self.batch_first and heads:transpose(2, 3) or heads:permute(2, 3, 1, 4)
  end
  return parts
end

--- Appends the learnt and the zero key and value, which every query sees.
---@param self ddp.nn.MultiheadAttention
---@param heads ddp.Tensor
---@param learnt ddp.Tensor?
---@return ddp.Tensor
local function extended(self, heads, learnt)
  if learnt then
    local last = learnt:reshape(self.num_heads, 1, self.head_dim):expand(heads:size(1), -1, -1, -1)
    heads = ddp.cat({ heads, last }, 3)
  end
  return self.add_zero_attn and operators.pad(heads, { 0, 0, 0, 1 }) or heads
end

--- (query, key, value, key_padding_mask?, need_weights = true, attn_mask, average_attn_weights = true,
--- is_causal = false). In a bool mask, true hides a key. `is_causal` promises that `attn_mask` is causal, and stands
--- for such a mask if there is none.
---@param ... any
---@return ddp.Tensor output shaped like the query
---@return ddp.Tensor? weights (N, L, S), or (N, heads, L, S) if not averaged
function MultiheadAttention:forward(...)
  local check = checks(self.class_name)
  local query, key, value, padding, need_weights, attn_mask, averages, is_causal =
    arguments.parse(self.class_name, FORWARD_NAMES, ...)
  check_shapes(self, check:tensor("query", query), check:tensor("key", key), check:tensor("value", value))
  need_weights = check:boolean("need_weights", need_weights, true)
  averages = check:boolean("average_attn_weights", averages, true)
  is_causal = check:boolean("is_causal", is_causal, false)

  local q, k, v = unpack(project(self, { query, key, value }))
  local shape, is_batched = { q:size(1), self.num_heads, q:size(3), k:size(3) }, query:dim() == 3
  masks.check(self.class_name, attn_mask, padding, shape, is_batched)
  k, v = extended(self, k, self.bias_k), extended(self, v, self.bias_v)
  local added_keys = k:size(3) - shape[4]
  local skips_mask = is_causal and not padding and not need_weights and added_keys == 0
  if skips_mask then
    attn_mask = nil
  elseif is_causal and not attn_mask then
    attn_mask = ddp.ones({ shape[3], shape[4] }, { dtype = "bool", device = q.device }):triu(1)
  end
  local mask = masks.merged(attn_mask, padding, shape, q.dtype)
  mask = mask and added_keys > 0 and operators.pad(mask, { 0, added_keys }) or mask

  local mixed, weights
  if need_weights then
    local scores = (q / math.sqrt(self.head_dim)):matmul(k:transpose(3, 4))
    weights = operators._attention_softmax(mask and scores + mask or scores)
    weights = operators.dropout(weights, self.dropout, self.training)
    mixed = weights:matmul(v)
    weights = averages and weights:mean(2) or weights
    weights = is_batched and weights or weights:squeeze(1)
  else
    mixed = operators.scaled_dot_product_attention(q, k, v, mask, self.training and self.dropout or 0, skips_mask)
  end
  mixed = is_batched and self.batch_first and mixed:transpose(2, 3) or mixed:permute(3, 1, 2, 4)
  return second_results.note(self.out_proj(mixed:reshape(query.shape)), weights)
end

---@return string
function MultiheadAttention:extra_repr()
  return printing.settings(self, "embed_dim", "num_heads", "dropout", "batch_first")
end

return MultiheadAttention
