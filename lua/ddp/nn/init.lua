--- Modules, layers and the data-parallel wrapper. Each is loaded on first use.
local errors = require("ddp.internal.errors")
local registry = require("ddp.nn.registry")

local MODULES = {
  Module = "ddp.nn.module",
  Parameter = "ddp.nn.parameter",
  Buffer = "ddp.nn.buffer",
  init = "ddp.nn.initializers",
  utils = "ddp.nn.utils",

  ActNorm = "ddp.nn.layers.act_norm",
  AdaptiveLogSoftmaxWithLoss = "ddp.nn.layers.adaptive_log_softmax",
  BatchNorm1d = "ddp.nn.layers.batch_norm1d",
  BatchNorm2d = "ddp.nn.layers.batch_norm2d",
  BatchNorm3d = "ddp.nn.layers.batch_norm3d",
  BCEWithLogitsLoss = "ddp.nn.layers.bce_with_logits_loss",
  Bilinear = "ddp.nn.layers.bilinear",
  CrossEntropyLoss = "ddp.nn.layers.cross_entropy_loss",
  Dropout = "ddp.nn.layers.dropout",
  Embedding = "ddp.nn.layers.embedding",
  EmbeddingBag = "ddp.nn.layers.embedding_bag",
  Flatten = "ddp.nn.layers.flatten",
  GELU = "ddp.nn.layers.gelu",
  GroupNorm = "ddp.nn.layers.group_norm",
  GRU = "ddp.nn.layers.gru",
  GRUCell = "ddp.nn.layers.gru_cell",
  Identity = "ddp.nn.layers.identity",
  L1Loss = "ddp.nn.layers.l1_loss",
  LayerNorm = "ddp.nn.layers.layer_norm",
  LazyLinear = "ddp.nn.layers.lazy_linear",
  LeakyReLU = "ddp.nn.layers.leaky_relu",
  Linear = "ddp.nn.layers.linear",
  LocalResponseNorm = "ddp.nn.layers.local_response_norm",
  LogSoftmax = "ddp.nn.layers.log_softmax",
  LSTM = "ddp.nn.layers.lstm",
  LSTMCell = "ddp.nn.layers.lstm_cell",
  MinibatchStdDev = "ddp.nn.layers.minibatch_std_dev",
  ModuleDict = "ddp.nn.layers.module_dict",
  ModuleList = "ddp.nn.layers.module_list",
  MSELoss = "ddp.nn.layers.mse_loss",
  MultiheadAttention = "ddp.nn.layers.multihead_attention",
  NLLLoss = "ddp.nn.layers.nll_loss",
  ParameterDict = "ddp.nn.layers.parameter_dict",
  ParameterList = "ddp.nn.layers.parameter_list",
  PReLU = "ddp.nn.layers.prelu",
  ReLU = "ddp.nn.layers.relu",
  RMSNorm = "ddp.nn.layers.rms_norm",
  RNN = "ddp.nn.layers.rnn",
  RNNCell = "ddp.nn.layers.rnn_cell",
  Sequential = "ddp.nn.layers.sequential",
  Sigmoid = "ddp.nn.layers.sigmoid",
  SiLU = "ddp.nn.layers.silu",
  SmoothL1Loss = "ddp.nn.layers.smooth_l1_loss",
  Softmax = "ddp.nn.layers.softmax",
  Softplus = "ddp.nn.layers.softplus",
  SyncBatchNorm = "ddp.nn.layers.sync_batch_norm",
  Tanh = "ddp.nn.layers.tanh",
  Transformer = "ddp.nn.layers.transformer",
  TransformerDecoder = "ddp.nn.layers.transformer_decoder",
  TransformerDecoderLayer = "ddp.nn.layers.transformer_decoder_layer",
  TransformerEncoder = "ddp.nn.layers.transformer_encoder",
  TransformerEncoderLayer = "ddp.nn.layers.transformer_encoder_layer",
  Unflatten = "ddp.nn.layers.unflatten",
  Upsample = "ddp.nn.layers.upsample",
}

--- The files of layers that hold several classes.
local FAMILIES = {
  activations = "ELU CELU SELU Mish ReLU6 RReLU Hardtanh Hardsigmoid Hardswish Hardshrink Softshrink "
    .. "Tanhshrink Softsign LogSigmoid Threshold GLU Softmin",
  convolutions = "Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d",
  distances = "CosineSimilarity PairwiseDistance",
  dropouts = "Dropout1d Dropout2d Dropout3d AlphaDropout FeatureAlphaDropout",
  instance_norms = "InstanceNorm1d InstanceNorm2d InstanceNorm3d",
  likelihood_losses = "BCELoss HuberLoss KLDivLoss PoissonNLLLoss GaussianNLLLoss CTCLoss",
  margin_losses = "SoftMarginLoss MultiLabelSoftMarginLoss MarginRankingLoss HingeEmbeddingLoss "
    .. "CosineEmbeddingLoss TripletMarginLoss MultiMarginLoss",
  paddings = "ZeroPad1d ZeroPad2d ZeroPad3d ConstantPad1d ConstantPad2d ConstantPad3d ReflectionPad1d "
    .. "ReflectionPad2d ReflectionPad3d ReplicationPad1d ReplicationPad2d ReplicationPad3d "
    .. "CircularPad1d CircularPad2d CircularPad3d",
  pools = "MaxPool1d MaxPool2d MaxPool3d AvgPool1d AvgPool2d AvgPool3d AdaptiveAvgPool1d "
    .. "AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveMaxPool1d AdaptiveMaxPool2d AdaptiveMaxPool3d "
    .. "LPPool1d LPPool2d LPPool3d MaxUnpool1d MaxUnpool2d MaxUnpool3d",
  rearrangements = "Unfold Fold PixelShuffle PixelUnshuffle ChannelShuffle",
}

local FAMILY_OF = {}
for family, names in pairs(FAMILIES) do
  for name in names:gmatch("%S+") do
    FAMILY_OF[name] = "ddp.nn.layers." .. family
  end
end

--- The wrapper lies above this folder. Only its public names are here.
local WRAPPER_NAMES = { DDP = true, DistributedDataParallel = true }

---@class ddp.nn
---@field [string] any
local nn = { functional = require("ddp.internal.operators").functional }

nn.functional.interpolate = require("ddp.nn.interpolate")
nn.functional.unfold = require("ddp.nn.unfold")

--- Whether any value is a module, wrapped or not.
---@param value any
---@return boolean
function nn.is_module(value)
  return registry.record_of(value) ~= nil
end

--- Raises: use nn.DDP, with one process for each device.
function nn.DataParallel()
  errors.raise(
    "nn.DataParallel does not exist: wrap the model in nn.DDP, and start one process for each device "
      .. "with `ddp-lua -n RANKS` or mpirun"
  )
end

return setmetatable(nn, {
  lazy = { MODULES, FAMILY_OF, WRAPPER_NAMES },
  __index = function(_, name)
    if MODULES[name] then
      nn[name] = require(MODULES[name])
    elseif FAMILY_OF[name] then
      nn[name] = require(FAMILY_OF[name])[name]
    elseif WRAPPER_NAMES[name] then
      nn[name] = require("ddp.parallel")
    end
    return rawget(nn, name)
  end,
})
