--- Data sets, and the loader that shares their batches among the ranks.
local mnist = require("ddp.data.mnist")

---@class ddp.data.Dataset
---@field size fun(self: ddp.data.Dataset): integer
---@field get fun(self: ddp.data.Dataset, index: integer): ... one sample: tensors, numbers, or tables of them
--- Optional and faster: the samples at `indices`, an int64 tensor that may be empty, already stacked.
---@field get_batch (fun(self: ddp.data.Dataset, indices: ddp.Tensor): ...)?

return {
  FashionMNIST = mnist.FashionMNIST,
  Loader = require("ddp.data.loader"),
  MNIST = mnist.MNIST,
  TensorDataset = require("ddp.data.tensor_dataset"),
  share = require("ddp.data.share").of,
}
