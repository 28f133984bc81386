--- Turns MultiheadAttention's masks, in which true hides a key, into one that is added to the scores.
local ddp = require("ddp")
local errors = require("ddp.internal.errors")

local masks = {}

---@param subject string
---@param name string
---@param mask any
---@param shapes integer[][] those that it may have
local function check_mask(subject, name, mask, shapes)
  if not (ddp.is_tensor(mask) and (mask.dtype == "bool" or mask.dtype:find("float"))) then
    local given = ddp.is_tensor(mask) and mask.dtype or errors.describe(mask)
    errors.raise("%s: %s must be a bool or floating-point tensor, not %s", subject, name, given)
  end
  local given, allowed = table.concat(mask.shape, ", "), {}
  for i, shape in ipairs(shapes) do
    allowed[i] = table.concat(shape, ", ")
    if allowed[i] == given then
      return
    end
  end
  errors.raise("%s: %s must have shape {%s}, not {%s}", subject, name, table.concat(allowed, "} or {"), given)
end

---@param mask ddp.Tensor
---@param dtype string
---@return ddp.Tensor
local function additive(mask, dtype)
  return (mask.dtype == "bool" and ddp.where(mask, -math.huge, 0) or mask):to(dtype)
end

--- Checks both masks against the weights' shape, (N, heads, L, S).
---@param subject string
---@param attn_mask any
---@param padding any
---@param shape integer[]
---@param is_batched boolean
function masks.check(subject, attn_mask, padding, shape, is_batched)
  local batch, heads, queries, keys = unpack(shape)
  if attn_mask ~= nil then
    check_mask(subject, "attn_mask", attn_mask, { { queries, keys }, { batch * heads, queries, keys } })
  end
  if padding ~= nil then
    check_mask(subject, "key_padding_mask", padding, { is_batched and { batch, keys } or { keys } })
  end
end

--- Returns a mask that broadcasts to `shape`, or nil.
---@param attn_mask ddp.Tensor?
---@param padding ddp.Tensor?
---@param shape integer[]
---@param dtype string
---@return ddp.Tensor?
function masks.merged(attn_mask, padding, shape, dtype)
  local mask = attn_mask and additive(attn_mask:dim() == 3 and attn_mask:reshape(shape) or attn_mask, dtype)
  if not padding then
    return mask
  end
  padding = additive(padding:reshape(shape[1], 1, 1, shape[4]), dtype)
  return mask and mask + padding or padding
end

return masks
