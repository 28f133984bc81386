local ddp = require("ddp")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")

local resnet18 = ddp.models.resnet18

describe("resnet18 with pretrained", function()
  local folder, saved

  setup(function()
    ddp.manual_seed(1)
    folder, saved = process.make_folder({ ["config.json"] = '{"architecture": "resnet18"}' }), resnet18(7):eval()
    ddp.save(folder .. "/model.safetensors", saved:state_dict())
  end)

  teardown(function()
    require("pl.dir").rmtree(folder)
  end)

  it("takes the file's weights and number of classes", function()
    local images = ddp.randn(1, 3, 16, 16)
    tensors.assert_close(resnet18({ pretrained = folder }):eval()(images), saved(images), 0)
  end)

  it("keeps a fresh head for other classes, and sees one channel as three equal ones", function()
    local model = resnet18({ pretrained = folder .. "/model.safetensors", num_classes = 3, in_chans = 1 })
    assert.same({ 3, 512 }, model.fc.weight.shape)
    assert.is_true(model.layer4[2].conv2.weight:equal(saved.layer4[2].conv2.weight))
    local grey = ddp.randn(1, 1, 8, 8)
    tensors.assert_close(model.conv1(grey), saved.conv1(grey:expand(1, 3, 8, 8)))
  end)

  it("refuses another kind of model", function()
    tensors.assert_raises(function()
      resnet18({ pretrained = "spec/models/fixtures/tiny/model.safetensors" })
    end, "another kind of model", "conv1.weight")
    tensors.assert_raises(function()
      ddp.models.gpt2({ pretrained = folder })
    end, "describes resnet18, not gpt2")
  end)
end)
