--- The benchmark's workloads, each the twin of the one with its name in pytorch_ddp.py.
local ddp = require("ddp")
local hand_written = require("hand_written_models")
local language = require("language_models")
local nn, optim = ddp.nn, ddp.optim

---@param widths integer[]
---@return table[] layers
local function dense_layers(widths)
  local layers = { nn.Linear(widths[1], widths[2]) }
  for position = 3, #widths do
    table.insert(layers, nn.ReLU())
    table.insert(layers, nn.Linear(widths[position - 1], widths[position]))
  end
  return layers
end

local function convnet()
  return nn.Sequential(
    nn.Conv2d(1, 32, 3, { padding = 1 }),
    nn.BatchNorm2d(32),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(32, 64, 3, { padding = 1 }),
    nn.BatchNorm2d(64),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    unpack(dense_layers({ 3136, 128, 10 }))
  )
end

---@param ... integer the widths, from input to output
---@return function
local function perceptron(...)
  local widths = { ... }
  return function()
    return nn.Sequential(unpack(dense_layers(widths)))
  end
end

---@param ... integer the shape
---@return function
local function noise(...)
  local shape = { ... }
  return function()
    return ddp.randn(shape)
  end
end

---@param batch integer
---@param length integer
---@return function
local function tokens(batch, length)
  return function()
    return ddp.randint(1, language.VOCABULARY, { batch, length })
  end
end

local function resnet18()
  return ddp.models.resnet18({ num_classes = 10 })
end

local function basis()
  return nn.Sequential(hand_written.Basis(), hand_written.Basis(), hand_written.Basis())
end

local function sgd(parameters)
  return optim.SGD(parameters, { lr = 1e-3, momentum = 0.9 })
end

local function adamw(parameters)
  return optim.AdamW(parameters, { lr = 1e-4 })
end

---@class ddp.Workload
---@field name string
---@field model fun(): any
---@field input fun(): any one rank's batch
---@field targets integer how many labels a batch has
---@field optimizer fun(parameters: table): any
---@field is_hand_written boolean? whether its layers are chains of small operators, where torch.compile pays

---@type ddp.Workload[]
local workloads = {
  { name = "tiny", model = perceptron(16, 32, 32, 10), input = noise(8, 16), targets = 8, optimizer = sgd },
  { name = "mlp", model = perceptron(784, 512, 256, 10), input = noise(64, 784), targets = 64, optimizer = adamw },
  { name = "cnn", model = convnet, input = noise(64, 1, 28, 28), targets = 64, optimizer = sgd },
  { name = "lstm", model = language.CharLSTM, input = tokens(16, 64), targets = 16 * 64, optimizer = adamw },
  { name = "resnet18", model = resnet18, input = noise(16, 3, 64, 64), targets = 16, optimizer = sgd },
  { name = "gpt", model = language.GPT, input = tokens(8, 128), targets = 8 * 128, optimizer = adamw },
}
for _, workload in ipairs({
  { name = "llama", model = hand_written.Llama, input = tokens(8, 128), targets = 8 * 128, optimizer = adamw },
  { name = "cell", model = hand_written.Cell, input = tokens(16, 32), targets = 16 * 32, optimizer = adamw },
  { name = "basis", model = basis, input = noise(1024, 128), targets = 1024, optimizer = adamw },
}) do
  workload.is_hand_written = true
  table.insert(workloads, workload)
end

local names, by_name = {}, {}
for position, workload in ipairs(workloads) do
  names[position], by_name[workload.name] = workload.name, workload
end

--- A workload with the name and optimiser of another, and many small tensors.
---@param workload ddp.Workload
---@param count integer
---@return ddp.Workload
local function small_layers(workload, count)
  local function model()
    local layers = nn.Sequential()
    for _ = 1, count do
      layers:append(nn.Linear(16, 16))
      layers:append(nn.LayerNorm(16)) -- Without it, gradients would shrink to denormal numbers, which are slow.
    end
    return layers
  end
  return { name = workload.name, model = model, input = noise(8, 16), targets = 8, optimizer = workload.optimizer }
end

--- One global batch from a loader, of which each rank holds `factor` times the workload's batch.
---@param workload ddp.Workload
---@param factor integer
---@return ddp.Tensor input
---@return ddp.Tensor labels
local function global_batch(workload, factor)
  local parts = {}
  for position = 1, factor * ddp.dist.world_size() do
    parts[position] = workload.input()
  end
  local inputs = ddp.cat(parts)
  local labels = ddp.randint(1, 10, { #inputs, workload.targets / #parts[1] })
  local options = { global_batch_size = #inputs, device = ddp.dist.device() }
  local x, y = ddp.data.Loader(ddp.data.TensorDataset(inputs, labels), options):batches()()
  return x, y:flatten()
end

return { global_batch = global_batch, names = names, by_name = by_name, small_layers = small_layers }
