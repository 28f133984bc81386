--- ResNet-18, with torchvision's weight names.
local arguments = require("ddp.arguments")
local checks = require("ddp.checks")
local ddp = require("ddp")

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
function ResNet:init(classes)
  self.conv1 = convolution(3, 64, 7, 2)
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
---@param images ddp.Tensor shape (N, 3, H, W)
---@return ddp.Tensor # shape (N, classes)
function ResNet:forward(images)
  local x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, 2, 1)
  x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
  return self.fc(F.adaptive_avg_pool2d(x, 1):flatten(2))
end

--- resnet18(num_classes = 1000): ResNet-18, with torchvision's weight names.
---@param ... any
---@return ddp.models.ResNet
return function(...)
  local classes = arguments.parse("resnet18", { "num_classes" }, ...)
  return ResNet(checks("resnet18"):integer("num_classes", classes, 1, 1000))
end
