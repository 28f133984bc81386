local nn = require("ddp").nn

--- Draws a model's weights anew, as transformers does for most models.
---@param model ddp.nn.Module
---@param deviation number
return function(model, deviation)
  local is_drawn = {}
  for _, layer in ipairs(model:modules()) do
    if layer:is_a(nn.Linear) or layer:is_a(nn.Embedding) then
      if not is_drawn[layer.weight.id] then
        is_drawn[nn.init.normal_(layer.weight, 0, deviation).id] = true
      end
      if layer.padding_idx then
        layer.weight:detach()[layer.padding_idx]:zero_()
      end
      if layer.bias then
        nn.init.zeros_(layer.bias)
      end
    elseif layer:is_a(nn.LayerNorm) or layer:is_a(nn.RMSNorm) then
      layer:reset_parameters()
    end
  end
end
