--- Data sets, and the loader that shares their batches among the ranks.
local mnist = require("ddp.data.mnist")
local subset = require("ddp.data.subset")
local token_file = require("ddp.data.token_file")

---@class ddp.data.Dataset
---@field size fun(self: ddp.data.Dataset): integer
---@field get fun(self: ddp.data.Dataset, index: integer): ... one sample: tensors, numbers, or tables of them
--- Faster, and enough without `get`: the samples at `indices`, an int64 tensor that may be empty, already stacked.
---@field get_batch (fun(self: ddp.data.Dataset, indices: ddp.Tensor, pass: ddp.data.Pass?): ...)?
--- Promises that each row of `get_batch` depends on its own index alone, so that a rank may ask for only its share.
--- False says that samples depend on the earlier ones, so that every rank must load them all.
---@field is_samplewise boolean?
--- In place of all these, for a stream: an iterator over the samples of one epoch.
---@field iterate (fun(self: ddp.data.Dataset, epoch: integer): function)?

--- A loader's way through an epoch, for data sets that augment samples or read ahead. Its batches share one table.
---@class ddp.data.Pass
---@field seed integer
---@field epoch integer from 1
---@field coming fun(ahead: integer): ddp.Tensor? the indices that it will be given so many batches on, or nil

return {
  ConcatDataset = require("ddp.data.concat_dataset"),
  FashionMNIST = mnist.FashionMNIST,
  ImageFolder = require("ddp.data.image_folder"),
  JsonLines = require("ddp.data.json_lines"),
  Loader = require("ddp.data.loader"),
  MNIST = mnist.MNIST,
  Subset = subset.Subset,
  TensorDataset = require("ddp.data.tensor_dataset"),
  TokenFile = token_file.TokenFile,
  WeightedRandomSampler = require("ddp.data.weighted_sampler"),
  random_split = subset.random_split,
  read_csv = require("ddp.data.csv"),
  share = require("ddp.dist.split").share,
  write_tokens = token_file.write_tokens,
}
