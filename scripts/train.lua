-- Trains a small convolutional network on Fashion-MNIST, on any number of ranks:
--
--   mpirun -np 2 ddp-lua scripts/train.lua
--
-- It is written as for one process. Every rank runs it, and does its share of the work on each batch.
local ddp = require("ddp")
local nn, optim, dist, data = ddp.nn, ddp.optim, ddp.dist, ddp.data
local F = nn.functional

local options = ddp.options("Trains a convolutional network on Fashion-MNIST, and tests it after each epoch.", {
  { "--epochs", "count", default = 3, help = "passes over the training set" },
  { "--batch-size", "count", default = 128, help = "images in each step, over all ranks" },
  { "--lr", "positive", default = 1e-3, help = "AdamW's learning rate" },
  { "--autocast", "flag", help = "computes in bfloat16, and keeps the weights in float32" },
  { "--data", "path", help = "the folder of IDX files (default: that of Debian's dataset-fashion-mnist)" },
  { "--seed", "integer", default = 0, help = "decides the first weights and the order of the images" },
  { "--checkpoint", "path", help = "resumes from this file, saves it each epoch and on SIGTERM or SIGUSR1" },
  { "--logdir", "path", help = "writes the loss and the test accuracy to this folder, for TensorBoard" },
})

-- The data: batches of images {N, 1, 28, 28} and of labels from 1 to 10.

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

local train_loader, test_loader = load_images("train"), load_images("test")

-- The model. nn.DDP gives every rank the same weights, and keeps them so.

ddp.manual_seed(options.seed)
local network = nn.Sequential(
  nn.Conv2d(1, 32, 3, { padding = 1 }),
  nn.BatchNorm2d(32),
  nn.ReLU(),
  nn.MaxPool2d(2), -- 32 maps of 14 x 14
  nn.Conv2d(32, 64, 3, { padding = 1 }),
  nn.BatchNorm2d(64),
  nn.ReLU(),
  nn.MaxPool2d(2), -- 64 maps of 7 x 7
  nn.Flatten(),
  nn.Linear(64 * 7 * 7, 128),
  nn.ReLU(),
  nn.Linear(128, 10)
)
local model = nn.DDP(network:to(dist.device()), { autocast = options.autocast and "bfloat16" })
local optimizer = optim.AdamW(model:parameters(), { lr = options.lr })

-- What a checkpoint holds. The loader knows the epoch, and the place in it.
local state = { model = model, optimizer = optimizer, loader = train_loader }

local writer ---@type ddp.SummaryWriter?

-- The steps taken so far, those before a resume included.
---@return integer
local function steps_done()
  return train_loader.epochs_done * train_loader:size() + math.ceil(train_loader.position / options.batch_size)
end

---@param epoch integer
---@return boolean is_finished false if a signal has asked the job to stop
local function train(epoch)
  model:train()
  local steps = math.ceil((train_loader.dataset:size() - train_loader.position) / options.batch_size)
  local step = steps_done()
  local progress = ddp.progress(steps, ("epoch %d/%d"):format(epoch, options.epochs))
  for images, labels in train_loader:batches() do
    optimizer:zero_grad()
    local loss = F.cross_entropy(model(images), labels)
    loss:backward()
    optimizer:step()
    progress:step({ loss = loss })
    step = step + 1
    if writer then
      writer:add_scalar("train/loss", loss, step)
    end
    if options.checkpoint and ddp.checkpoint.requested() then
      progress:finish({ loss = loss })
      return false
    end
  end
  return true
end

local function test()
  model:eval()
  local correct, seen = 0, 0
  for images, labels in test_loader:batches() do
    correct = correct + model(images):argmax(2):eq(labels):sum():item()
    seen = seen + #labels
  end
  dist.print(("test accuracy %.4f (%d images)"):format(correct / seen, seen))
  if writer then
    writer:add_scalar("test/accuracy", correct / seen, steps_done())
  end
end

dist.print(("training on %d x %s"):format(dist.world_size(), dist.device()))
if options.checkpoint and ddp.checkpoint.exists(options.checkpoint) then
  ddp.checkpoint.load(options.checkpoint, state)
  dist.print(("resumed after %d epochs and %d images"):format(train_loader.epochs_done, train_loader.position))
  if optimizer.param_groups[1].lr ~= options.lr then
    dist.print(("keeping the saved learning rate, %g, not %g"):format(optimizer.param_groups[1].lr, options.lr))
  end
  if train_loader.epochs_done >= options.epochs then
    ddp.no_grad(test)
  end
elseif options.checkpoint then
  ddp.checkpoint.save(options.checkpoint, state) -- A path that cannot be written shows now, not after an epoch.
end

-- Only rank 0 writes. purge_step hides what an earlier run logged after its last checkpoint.
writer = options.logdir and ddp.SummaryWriter(options.logdir, { purge_step = steps_done() + 1 })

for epoch = train_loader.epochs_done + 1, options.epochs do
  local is_finished = train(epoch)
  if options.checkpoint then
    ddp.checkpoint.save(options.checkpoint, state)
  end
  if not is_finished then
    dist.print(("stopped on request; saved %s"):format(options.checkpoint))
    break
  end
  ddp.no_grad(test)
end
