--- F.unfold. The operator of that name is the method of tensors.
local arguments = require("ddp.internal.arguments")
local operators = require("ddp.internal.operators")

local NAMES = { "input", "kernel_size", "dilation", "padding", "stride" }

--- unfold(input, kernel_size, dilation = 1, padding = 0, stride = 1): the patches that a window sees in images
--- (N, C, H, W), as the columns of (N, C * KH * KW, L).
---@param ... any
---@return ddp.Tensor
return function(...)
  return (operators._unfold_images(arguments.parse("unfold", NAMES, ...)))
end
