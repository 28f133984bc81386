-- Fine-tunes a ResNet-18 that has learned ImageNet, on Fashion-MNIST.
--
-- Only rank 0 downloads and reads the weights. The other ranks make the same network untrained, and wrapping gives
-- them rank 0's. So only rank 0's host needs the network or the file.
local ddp = require("ddp")
local nn, optim, dist, data = ddp.nn, ddp.optim, ddp.dist, ddp.data
local F = nn.functional

local options = ddp.options("Fine-tunes a pretrained ResNet-18 on Fashion-MNIST, and tests it.", {
  { "--pretrained", "text", default = "timm/resnet18.a1_in1k", help = "a name on huggingface.co, a folder or a file" },
  { "--steps", "count", default = 500, help = "batches to learn from" },
  { "--batch-size", "count", default = 64, help = "images in each step, over all ranks" },
  { "--size", "count", default = 64, help = "the side to which images are enlarged" },
  { "--lr", "positive", default = 2e-3, help = "AdamW's first learning rate" },
  { "--test-images", "count", default = 10000, help = "how many to test on" },
  { "--data", "path", help = "the folder of IDX files (default: that of Debian's dataset-fashion-mnist)" },
  { "--seed", "integer", default = 0, help = "decides the new head and the order of the images" },
  { "--save", "path", help = "writes the weights to this safetensors file, which PyTorch can load" },
})

---@param split "train"|"test"
---@return ddp.data.Loader
local function load_images(split)
  return data.Loader(data.FashionMNIST(split, { root = options.data }), {
    global_batch_size = options.batch_size,
    shuffle = split == "train",
    seed = options.seed,
    device = dist.device(),
  })
end

local MEAN = ddp.tensor({ 0.485, 0.456, 0.406 }, { device = dist.device() }):view(3, 1, 1)
local DEVIATION = ddp.tensor({ 0.229, 0.224, 0.225 }, { device = dist.device() }):view(3, 1, 1)

--- Makes small grey images like those that the network knows: larger, in three channels, and with ImageNet's scale.
---@param images ddp.Tensor
---@return ddp.Tensor
local function prepare(images)
  return (F.interpolate(images, { size = options.size, mode = "bilinear" }) - MEAN) / DEVIATION
end

local train_loader, test_loader = load_images("train"), load_images("test")

ddp.manual_seed(options.seed)
local network = ddp.models.resnet18({ num_classes = 10, pretrained = dist.rank() == 0 and options.pretrained })
local model = nn.DDP(network:to(dist.device()))
local optimizer = optim.AdamW(model:parameters(), { lr = options.lr })
local scheduler = optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)

local function train()
  local progress, step = ddp.progress(options.steps, "fine-tuning"), 0
  while step < options.steps do
    for images, labels in train_loader:batches() do
      optimizer:zero_grad()
      local loss = F.cross_entropy(model(prepare(images)), labels)
      loss:backward()
      optimizer:step()
      scheduler:step()
      progress:step({ loss = loss })
      step = step + 1
      if step == options.steps then
        break
      end
    end
  end
end

local function test()
  model:eval()
  local correct, seen = 0, 0
  for images, labels in test_loader:batches() do
    correct = correct + model(prepare(images)):argmax(2):eq(labels):sum():item()
    seen = seen + #labels
    if seen >= options.test_images then
      break
    end
  end
  dist.print(("test accuracy %.4f (%d images)"):format(correct / seen, seen))
end

train()
if options.save and dist.rank() == 0 then
  ddp.save(options.save, model:state_dict())
end
ddp.no_grad(test)

return { model = model }
