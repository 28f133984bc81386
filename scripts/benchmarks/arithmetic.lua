--- Counts the operations in the products of a workload's step, as the textbook formulas have them.
local ddp = require("ddp")
local F = ddp.nn.functional

--- How often a layer multiplies by each of its weights in a forward pass, or nil if it does not.
---@param layer any
---@param input ddp.Tensor
---@param output ddp.Tensor
---@return number?
local function uses_of_weights(layer, input, output)
  if layer.in_features or layer.hidden_size then
    return input:numel() / input:size(-1)
  end
  return layer.out_channels and output:numel() / layer.out_channels
end

---@param workload ddp.Workload
---@return number # a multiply-add counts as two
return function(workload)
  local model, multiply_adds = workload.model(), 0
  for _, layer in ipairs(model:modules()) do
    layer:register_forward_hook(function(_, args, output)
      local uses = uses_of_weights(layer, args[1], output) or 0
      -- Forward, the weight's gradient, and the input's if it has one.
      local passes = args[1].requires_grad and 3 or 2
      for _, weight in ipairs(layer:parameters()) do
        multiply_adds = multiply_adds + (weight:dim() > 1 and passes * uses * weight:numel() or 0)
      end
    end)
  end
  local attend = F.scaled_dot_product_attention
  function F.scaled_dot_product_attention(query, key, value, options)
    local seen_keys = options.is_causal and key:size(-2) / 2 or key:size(-2)
    multiply_adds = multiply_adds + 3 * 2 * query:numel() * seen_keys
    return attend(query, key, value, options)
  end
  model(workload.input())
  F.scaled_dot_product_attention = attend
  return 2 * multiply_adds
end
