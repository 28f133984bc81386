local ddp = require("ddp")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")

local nn, F, random = ddp.nn, ddp.nn.functional, layers.random
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function names_in(layer)
  local names = require("pl.tablex").keys(layer:state_dict())
  table.sort(names)
  return names
end

local function joined(first, second)
  local all = { unpack(first) }
  return unpack(table.move(second, 1, #second, #first + 1, all))
end

describe("a layer without parameters", function()
  ddp.manual_seed(1)
  local samples = { random(2, 4, 6), random(2, 4, 6, 4), random(2, 4, 4, 6, 4) }
  local image, x, y, z = { samples[2] }, random(3, 4), random(3, 4), random(3, 4)
  local signs, labels = random(3):sign(), ddp.tensor({ 2, 4, 3 }):long()

  -- The class, its function, the inputs, the constructor's arguments, and the function's if they differ.
  local cases = {
    { "ELU", "elu", { x }, { 0.5, false }, { 0.5 } },
    { "CELU", "celu", { x }, { 0.5 } },
    { "RReLU", "rrelu", { x }, { 0.1, 0.2 }, { 0.1, 0.2, true } },
    { "Hardtanh", "hardtanh", { x }, { -0.5, 0.25 } },
    { "Threshold", "threshold", { x }, { 0.1, 7 } },
    { "Softmin", "softmin", { x }, { 1 } },
    { "AlphaDropout", "alpha_dropout", { x }, { 0.3 }, { 0.3, true } },
    { "FeatureAlphaDropout", "feature_alpha_dropout", image, {}, { 0.5, true } },
    { "LocalResponseNorm", "local_response_norm", image, { 3, 0.5, 0.6, 2 } },
    { "Unfold", "unfold", image, { 2, 2, 1, 3 } },
    { "Fold", "fold", { random(2, 4, 6) }, { { 3, 4 }, 2 } },
    { "PixelShuffle", "pixel_shuffle", image, { 2 } },
    { "PixelUnshuffle", "pixel_unshuffle", image, { 2 } },
    { "ChannelShuffle", "channel_shuffle", image, { 2 } },
    { "CosineSimilarity", "cosine_similarity", { x, y }, { 1 } },
    { "PairwiseDistance", "pairwise_distance", { x, y }, { math.huge, 0.1, true } },
    { "BCELoss", "binary_cross_entropy", { x:sigmoid(), y:sigmoid() }, { z, "sum" } },
    { "HuberLoss", "huber_loss", { x, y }, { "sum", 0.5 } },
    { "KLDivLoss", "kl_div", { x, y }, { "batchmean", true } },
    { "PoissonNLLLoss", "poisson_nll_loss", { x:abs(), y:abs() * 3 }, { false, true, 0.1, "sum" } },
    { "GaussianNLLLoss", "gaussian_nll_loss", { x, y, z:abs() }, { true, 0.5, "sum" } },
    { "CTCLoss", "ctc_loss", { random(5, 2, 4), labels, { 5, 4 }, { 2, 1 } }, {} },
    { "SoftMarginLoss", "soft_margin_loss", { x, y:sign() }, { "none" } },
    { "MultiLabelSoftMarginLoss", "multilabel_soft_margin_loss", { x, y:gt(0) }, { z[1], "sum" } },
    { "MarginRankingLoss", "margin_ranking_loss", { x, y, z:sign() }, { 0.5, "sum" } },
    { "HingeEmbeddingLoss", "hinge_embedding_loss", { x, y:sign() }, { 0.5, "sum" } },
    { "CosineEmbeddingLoss", "cosine_embedding_loss", { x, y, signs }, { -0.5, "sum" } },
    { "TripletMarginLoss", "triplet_margin_loss", { x, y, z }, { 2, 1, 0.1, true, "sum" } },
    { "MultiMarginLoss", "multi_margin_loss", { x, labels }, { 2, 0.5, z[1], "sum" } },
  }
  local plain = "SELU Mish ReLU6 Hardsigmoid Hardswish Hardshrink Softshrink Tanhshrink Softsign LogSigmoid GLU"
  for name in plain:gmatch("%S+") do
    cases[#cases + 1] = { name, name:lower(), { x * 4 }, {} }
  end
  for dims, input in ipairs(samples) do
    local amounts = { unpack({ 1, 2, 0, 1, 2, 1 }, 1, 2 * dims) }
    for _, case in ipairs({
      { "MaxPool", "max_pool%dd", { 3, 2, 1, 1, false, true }, { 3, 2, 1, 1, true } },
      { "AvgPool", "avg_pool%dd", { 3, 2, 1, true, false } },
      { "AdaptiveAvgPool", "adaptive_avg_pool%dd", { 3 } },
      { "AdaptiveMaxPool", "adaptive_max_pool%dd", { 3, true } },
      { "LPPool", "lp_pool%dd", { 2, 3 } },
      { "Dropout", "dropout%dd", { 0.4 } },
      { "InstanceNorm", "instance_norm", { 4 }, {} },
      { "ZeroPad", "pad", { amounts } },
      { "ConstantPad", "pad", { amounts, 7 }, { amounts, "constant", 7 } },
      { "ReflectionPad", "pad", { amounts }, { amounts, "reflect" } },
      { "ReplicationPad", "pad", { amounts }, { amounts, "replicate" } },
      { "CircularPad", "pad", { amounts }, { amounts, "circular" } },
    }) do
      cases[#cases + 1] = { case[1] .. dims .. "d", case[2]:format(dims), { input }, case[3], case[4] }
    end
    local pooled = { F[("max_pool%dd"):format(dims)](input, 2, { return_indices = true }) }
    cases[#cases + 1] = { ("MaxUnpool%dd"):format(dims), ("max_unpool%dd"):format(dims), pooled, { 2 } }
  end

  for _, case in ipairs(cases) do
    local name, call, inputs, settings, passed = unpack(case)
    it(("gives what its function does: %s"):format(name), function()
      local layer = nn[name](unpack(settings))
      ddp.manual_seed(2)
      local found = { layer(unpack(inputs)) }
      ddp.manual_seed(2)
      assert_close(found, { F[call](joined(inputs, passed or settings)) }, 0)
      assert.truthy(tostring(layer):find(name, 1, true))
    end)
  end
end)

describe("layers for signals and volumes", function()
  it("have PyTorch's parameters, and choose their output size", function()
    assert.same({ 6, 2, 1, 2, 3 }, nn.Conv3d(4, 6, { 1, 2, 3 }, { groups = 2 }).weight.shape)
    local volumes, circular = ddp.randn(2, 4, 3, 3, 3), nn.Conv3d(4, 2, 3, { padding = 1, padding_mode = "circular" })
    assert_close(circular(volumes:roll(1, 3)), circular(volumes):roll(1, 3), 1e-5)
    assert.same({ 2, 5, 7, 8, 7 }, nn.ConvTranspose3d(4, 5, 3, 2)(volumes, { 2, 5, 7, 8, 7 }).shape)
    assert.same({ 2, 5, 8 }, nn.ConvTranspose1d(4, 5, 3, 2)(ddp.randn(2, 4, 3), { 8 }).shape)
    assert_close(nn.BatchNorm3d(4)(volumes):flatten(3), nn.BatchNorm1d(4)(volumes:flatten(3)), 1e-5)
  end)
end)

describe("InstanceNorm", function()
  it("keeps the mean of the samples' statistics, and uses it in eval mode", function()
    assert.same({}, names_in(nn.InstanceNorm2d(3)))
    local layer = nn.InstanceNorm1d(1, { eps = 0, momentum = 0.5, affine = true, track_running_stats = true })
    assert.same({ "bias", "num_batches_tracked", "running_mean", "running_var", "weight" }, names_in(layer))
    assert_close(layer(ddp.tensor({ { { 0, 2 } }, { { 5, 1 } } })), { { { -1, 1 } }, { { 1, -1 } } })
    assert_close({ layer.running_mean, layer.running_var }, { { 1 }, { 3 } })
    assert_close(layer:eval()(ddp.tensor({ { 1, 4 } })), { { 0, math.sqrt(3) } })
    assert.equal("InstanceNorm1d", nn.SyncBatchNorm.convert(layer).class_name)
  end)
end)

describe("EmbeddingBag", function()
  local function ids(values)
    return ddp.tensor(values, { dtype = "int64" })
  end
  local input, vectors = ids({ 1, 3, 2, 2, 1 }), ddp.tensor({ { 1, -1 }, { 2, -8 }, { 4, -2 } })

  it("reduces the ids between offsets, without the padding, and gives zeros for an empty bag", function()
    for mode, expected in pairs({
      sum = { { { 5, -3 }, { 0, 0 }, { 1, -1 } }, { { 2, 2 }, { 0, 0 }, { 1, 1 } } },
      mean = { { { 2.5, -1.5 }, { 0, 0 }, { 1, -1 } }, { { 1.5, 1.5 }, { 0, 0 }, { 0.5, 0.5 } } },
      max = { { { 4, -1 }, { 0, 0 }, { 1, -1 } }, { { 1, 2 }, { 0, 0 }, { 1, 0 } } },
    }) do
      local layer = nn.EmbeddingBag.from_pretrained(vectors, false, { mode = mode, padding_idx = 2 })
      local bags = layer(input, ids({ 1, 3, 3 }))
      bags:sum():backward()
      assert_close({ bags, layer.weight.grad }, expected)
    end
  end)

  it("takes a last offset, weights and a sparse gradient", function()
    local layer = nn.EmbeddingBag(3, 2, { _weight = vectors, mode = "sum", sparse = true, include_last_offset = true })
    local bags = layer(input, ids({ 1, 2, 6 }), ddp.tensor({ 2, 1, 0, 1, 3 }))
    bags:sum():backward()
    assert_close({ bags, layer.weight.grad:to_dense():select(2, 1) }, { { { 2, -2 }, { 9, -13 } }, { 5, 1, 1 } })
    assert.is_true(layer.weight.grad.is_sparse)
  end)

  it("adds long bags of wide rows as a lookup and a sum do", function()
    ddp.manual_seed(1)
    local weight, bags = ddp.rand(50, 530), ddp.randint(1, 50, { 3, 600 })
    assert_close(F.embedding_bag(bags, weight, { mode = "sum" }), F.embedding(bags, weight):sum(2))
  end)

  it("refuses offsets that count from 0, or fall", function()
    for message, offsets in pairs({ ["add 1"] = { 0, 2 }, ["offset 3 is less"] = { 1, 4, 2 } }) do
      assert_raises(function()
        nn.EmbeddingBag(3, 2)(input, ids(offsets)):tolist()
      end, message)
    end
  end)
end)

describe("PReLU", function()
  it("learns a slope for each channel", function()
    local layer = nn.PReLU(2, 0.5)
    local y = layer(ddp.tensor({ { -2, 3 }, { -4, -1 } }))
    y:sum():backward()
    assert_close({ y, layer.weight.grad }, { { { -1, 3 }, { -2, -0.5 } }, { -6, -1 } })
    assert_raises(function()
      layer(ddp.ones(2, 3))
    end, "each of the 3 channels")
  end)
end)

describe("dropouts", function()
  before_each(function()
    ddp.manual_seed(1)
  end)

  it("of channels keep or drop each as a whole", function()
    for dims, shape in ipairs({ { 50, 40, 2 }, { 50, 40, 2, 2 }, { 50, 40, 2, 1, 2 } }) do
      local channels = F[("dropout%dd"):format(dims)](ddp.ones(shape), 0.75):flatten(3)
      assert_close(channels:amax(3), channels:amin(3), 0)
      assert_close({ channels:max(), channels:eq(0):float():mean() }, { 4, 0.75 }, 0.04)
    end
  end)

  it("for SELU keep the mean and the variance", function()
    for _, layer in ipairs({ nn.AlphaDropout(0.3), nn.FeatureAlphaDropout(0.3) }) do
      local x = ddp.randn(100, 50, 2)
      local y = layer(x)
      assert_close({ y:mean() + 1, y:var(), y:eq(layer(x)):float():mean() }, { 1, 1, 0.58 }, 0.06)
      assert_close(layer:eval()(x), x, 0)
    end
  end)
end)
