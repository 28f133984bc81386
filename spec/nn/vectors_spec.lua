local ddp = require("ddp")
local device = require("spec.support").device
local tensors = require("spec.support.tensors")

local nn = ddp.nn

describe("a model's parameters as one vector", function()
  it("go there and back in their order, and are copied", function()
    local layer, values = nn.Bilinear(2, 1, 2):to(device), ddp.arange(6):to(device, "float32")
    nn.utils.vector_to_parameters(values, layer:parameters())
    values:zero_()
    assert.same({ 1, 2, 3, 4, 5, 6 }, nn.utils.parameters_to_vector(layer:parameters()):tolist())
    assert.same({ 47, 92 }, layer(values:new_tensor({ 1, 10 }), values:new_tensor({ 2 })):tolist())
    assert.same({ "float16", "bfloat16" }, { layer:half().weight.dtype, layer:bfloat16().bias.dtype })
    tensors.assert_raises(function()
      nn.utils.vector_to_parameters(values:tile(2), layer:parameters())
    end, "the shape of vec must be {6}")
  end)
end)
