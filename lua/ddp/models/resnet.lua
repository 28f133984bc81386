--- ResNet-18, with torchvision's weight names.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local hub = require("ddp.models.hub")

local nn = ddp.nn
local F = nn.functional

---@param fan_in integer
---@param fan_out integer
---@param size integer
---@param stride integer
---@return ddp.nn.Module
local function convolution(fan_in, fan_out, size, stride)
  local layer = nn.Conv2d(fan_in, fan_out, size, { stride = stride, padding = (size - 1) / 2, bias = false })
  nn.init.kaiming_normal_(layer.weight, { mode = "fan_out", nonlinearity = "relu" })
  return layer
end

---@class ddp.models.BasicBlock: ddp.nn.Module
local BasicBlock = nn.Module:extend("BasicBlock")

---@param fan_in integer
---@param fan_out integer
---@param stride integer
function BasicBlock:init(fan_in, fan_out, stride)
  self.conv1 = convolution(fan_in, fan_out, 3, stride)
  self.bn1 = nn.BatchNorm2d(fan_out)
  self.conv2 = convolution(fan_out, fan_out, 3, 1)
  self.bn2 = nn.BatchNorm2d(fan_out)
  if stride ~= 1 or fan_in ~= fan_out then
    self.downsample = nn.Sequential(convolution(fan_in, fan_out, 1, stride), nn.BatchNorm2d(fan_out))
  end
end

---@param x ddp.Tensor
---@return ddp.Tensor
function BasicBlock:forward(x)
  local residual = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
  return F.relu(residual + (self.downsample and self.downsample(x) or x))
end

---@class ddp.models.ResNet: ddp.nn.Module
local ResNet = nn.Module:extend("ResNet")

---@param classes integer
---@param channels integer
function ResNet:init(classes, channels)
  self.conv1 = convolution(channels, 64, 7, 2)
  self.bn1 = nn.BatchNorm2d(64)
  local fan_in = 64
  for stage, width in ipairs({ 64, 128, 256, 512 }) do
    self["layer" .. stage] =
      nn.Sequential(BasicBlock(fan_in, width, stage == 1 and 1 or 2), BasicBlock(width, width, 1))
    fan_in = width
  end
  self.fc = nn.Linear(fan_in, classes)
end

--- The score of each class for each image.
---@param images ddp.Tensor shape (N, channels, H, W)
---@return ddp.Tensor # shape (N, classes)
function ResNet:forward(images)
  local x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, 2, 1)
  x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
  return self.fc(F.adaptive_avg_pool2d(x, 1):flatten(2))
end

--- First filters for images of other channels, which answer a grey picture about as the old ones did.
---@param filters ddp.Tensor
---@param channels integer
---@return ddp.Tensor
local function with_channels(filters, channels)
  local old = filters:size(2)
  if channels == 1 then
    return filters:sum(2, true)
  end
  return filters:tile({ 1, math.ceil(channels / old), 1, 1 }):narrow(2, 1, channels) * (old / channels)
end

---@param source ddp.models.Source
---@param classes integer?
---@param channels integer?
---@return ddp.models.ResNet
local function from_source(source, classes, channels)
  local config = hub.config(source)
  local kind = config.architecture or config.model_type or "resnet18"
  if kind ~= "resnet18" and not source.file then
    errors.raise("resnet18: the config.json of %s describes %s, not timm's resnet18", source.name, tostring(kind))
  end
  local state = hub.weights(source)
  local stored_channels = hub.shape_of(source, state, "conv1.weight", 4)[2]
  -- A file without a head will do if the new one's size is known.
  local stored_classes = (state["fc.weight"] or not classes) and hub.shape_of(source, state, "fc.weight", 2)[1]
  local model = ResNet(classes or stored_classes, channels or stored_channels)
  if classes and classes ~= stored_classes then
    state["fc.weight"], state["fc.bias"] = model.fc.weight:detach(), model.fc.bias:detach()
  end
  if channels and channels ~= stored_channels then
    state["conv1.weight"] = with_channels(state["conv1.weight"]:float(), channels)
  end
  model:load_state_dict(state)
  return model
end

--- resnet18(num_classes = 1000, pretrained?, in_chans = 3): ResNet-18, with torchvision's and timm's weight names.
--- `pretrained` is a name on huggingface.co, a folder, a file, or true for "timm/resnet18.a1_in1k". The sizes then
--- default to the file's, and another `num_classes` gets a fresh head.
---@param ... any
---@return ddp.models.ResNet
return function(...)
  local check = checks("resnet18")
  local classes, pretrained, channels = arguments.parse("resnet18", { "num_classes", "pretrained", "in_chans" }, ...)
  classes = classes ~= nil and check:integer("num_classes", classes, 1) or nil
  channels = channels ~= nil and check:integer("in_chans", channels, 1) or nil
  if not pretrained then
    return ResNet(classes or 1000, channels or 3)
  end
  local source = hub.source("resnet18", pretrained == true and "timm/resnet18.a1_in1k" or pretrained)
  local model = ddp.scope(from_source, source, classes, channels)
  return model
end
