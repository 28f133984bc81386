-- Something public claims each internal operator, and the count of calls shows whether that reaches it.
local catalogue = require("spec.ops.table.catalogue")
local checks = require("spec.ops.table.checks")
local ddp = require("ddp")
local operators = require("ddp.internal.operators")
local ranks = require("spec.support.ranks")

local nn, optim = ddp.nn, ddp.optim

--- By the function whose cases check them.
local BY_CASES = {
  add = "_add _add_scaled _convert _narrow_backward _contiguous _reshape_view gpu_statistics times_called",
  sub = "_sub",
  pow = "_pow _square_or_cube _triple_product",
  clamp = "_clamp",
  relu_ = "_relu_backward _copy_slices _as_strided_copy _as_strided_scatter _as_strided",
  tanh = "_tanh_backward",
  sigmoid = "_sigmoid_backward",
  silu = "_silu _silu_backward",
  gelu = "_gelu _gelu_backward _gelu_tanh _gelu_tanh_backward",
  logsigmoid = "_log_sigmoid _log_sigmoid_backward",
  leaky_relu = "_leaky_relu",
  softplus = "_softplus _softplus_backward",
  softmax = "_softmax",
  gather = "_gather _scatter",
  split = "_split",
  tile = "_reshape_copy",
  matmul = "_matmul",
  linear = "_linear",
  conv2d = "_convolution _convolution_backward_input _convolution_backward_weight",
  max_pool2d = "_max_pool2d _max_pool2d_backward",
  avg_pool2d = "_avg_pool2d",
  interpolate = "_interpolate",
  batch_norm = "_batch_norm",
  layer_norm = "_row_norm _alias",
  embedding = "_embedding",
  scaled_dot_product_attention = "_attention _attention_softmax",
  cross_entropy = "_cross_entropy",
  coalesce = "_to_dense",
  backward = "_get_grad",
}

local function leaf(...)
  return ddp.ones(...):requires_grad_()
end

--- By the spec that checks their values: a text from it, and a call like those that it makes.
local BY_SPECS = {
  {
    "set_autocast _autocast_copy",
    { "spec/autograd/autocast_spec.lua", "ddp.autocast" },
    function()
      ddp.autocast("bfloat16", ddp.matmul, leaf(2), leaf(2))
    end,
  },
  {
    "_weighted_sum",
    { "spec/ops/resampling_spec.lua", "F.interpolate" },
    function()
      nn.functional.interpolate(ddp.ones({ 1, 1, 2 }, { device = "cpu" }), 3)
    end,
  },
  {
    "_sgd_step _adam_step _rmsprop_step _gradients_are_finite _zero_grad _make_parameter _set_grad",
    { "spec/optim/optimizer_spec.lua", "skip_nonfinite" },
    function()
      for _, class in ipairs({ optim.SGD, optim.Adam, optim.RMSprop }) do
        local weight = nn.Parameter(ddp.ones(2))
        local optimizer = class({ weight }, { lr = 0.1, skip_nonfinite = true })
        weight.grad = ddp.ones(2)
        optimizer:step()
        optimizer:zero_grad()
      end
    end,
  },
  {
    "_gradient_norm _clip_grad_norm _clip_grad_value",
    { "spec/nn/clipping_spec.lua", "clip_grad_value_" },
    function()
      local weight = leaf(2)
      weight:sum():backward()
      nn.utils.clip_grad_norm_({ weight }, 1)
      nn.utils.clip_grad_value_({ weight }, 1)
    end,
  },
  {
    "_recurrent _recurrent_layers _recurrent_reference",
    { "spec/nn/recurrent_spec.lua", "_recurrent_reference" },
    function()
      local lstm, x = nn.LSTM(2, 2), leaf(2, 1, 2)
      ddp.autograd.grad(lstm(x):sum(), x, { create_graph = true })
      operators._recurrent_reference(x, nil, nil, lstm:parameters(), "LSTM", 1, false)
    end,
  },
  {
    "_nonzero",
    { "spec/tensor/indexing_spec.lua", "takes masks" },
    function()
      assert.equal(1, ddp.ones(2)[ddp.arange(2):gt(1)]:numel())
    end,
  },
  {
    "_sparse_embedding",
    { "spec/ops/embedding_spec.lua", "sparse = true" },
    function()
      nn.Embedding(2, 2, { sparse = true })(ddp.arange(2))
    end,
  },
  {
    "recompute_begin recompute_end recompute_replay",
    { "spec/autograd/recompute_spec.lua", "recompute(" },
    function()
      ddp.autograd.recompute(ddp.exp, leaf(2)):sum():backward()
    end,
  },
  {
    "set_anomaly_detection",
    { "spec/autograd/anomaly_spec.lua", "detect_anomaly" },
    function()
      ddp.autograd.detect_anomaly(function() end)
    end,
  },
  {
    "_remove_hook",
    { "spec/autograd/callbacks_spec.lua", ":remove()" },
    function()
      leaf(2):register_hook(print):remove()
    end,
  },
  {
    "_set_data_",
    { "spec/nn/module_spec.lua", "converts in place" },
    function()
      nn.Linear(1, 1):to("float64")
    end,
  },
  {
    "_seeded_permutation",
    { "spec/data/loader_spec.lua", "shuffle = true" },
    function()
      ddp.data.Loader(ddp.data.TensorDataset(ddp.ones(4, 1)), { batch_size = 2, shuffle = true }):batches()()
    end,
  },
  {
    "gpu_count synchronize allow_tf32",
    { "spec/cuda/runtime_spec.lua", "synchronize" },
    function()
      ddp.cuda.device_count()
      ddp.cuda.synchronize()
      ddp.cuda.allow_tf32()
    end,
  },
}

--- spec/dist checks their values.
local ON_RANKS =
  [[_all_reduce _all_gather _broadcast _reduce_scatter _reduce_collective _reduce_collective_ _gather_collective _dist_cat
  _dist_sum _dist_mean _dist_var _global_mean _mean_by_counts _sync_batch_norm _sync_batch_norm_apply start_reducer replicate
  stop_replicating replace_buffer describe_replica pause_models sync_replicas watch_reset share_reset compare_replicas
  missed_calls catch_up agree_on_update _averaged_gradient has_been_used]]

local function use_ranks(library, _, names)
  local dist, layers, table_of = library.dist, library.nn, require("ddp.internal.operators")
  local x = library.linspace(1, 2, 4):view(2, 2):clone():requires_grad_()
  dist.broadcast(dist.all_reduce(x + 0), 0):sum():backward()
  for _, name in ipairs({ "all_gather", "reduce_scatter", "cat", "sum", "mean", "var" }) do
    dist[name](x)
  end
  local model = layers.DDP(layers.Sequential(layers.Linear(2, 2), layers.SyncBatchNorm(2)))
  local optimizer = library.optim.SGD(model:parameters(), { lr = 0.1 })
  layers.functional.mse_loss(model(x), x:detach(), "global_mean"):backward(nil, { create_graph = true })
  model:no_sync(optimizer.step, optimizer)
  local in_group = layers.DDP(layers.Linear(1, 1), { group = dist.new_group({ 0, 1 }) })
  model:join(function()
    for _ = 1, dist.rank() do
      model[1](x):sum():backward()
      optimizer:step()
    end
  end)
  model[1].bias, model[2].running_mean = nil, library.zeros(2)
  model[1]:reset_parameters()
  in_group:sync_parameters()
  model[1].extras = {}
  model[1].extras.gain = layers.Parameter(library.ones(1))
  optimizer:zero_grad()
  table_of.compare_replicas(0)
  for name in names:gmatch("%S+") do
    assert(dist.any(table_of.times_called(table_of.declared[name].index) > 0), name .. " was not reached")
  end
end

local function assert_reaches(names, action)
  local function calls(name)
    return operators.times_called(assert(operators.declared[name], name .. " is no operator").index)
  end
  local before = {}
  for name in names:gmatch("%S+") do
    before[name] = calls(name)
  end
  action()
  for name, count in pairs(before) do
    assert(calls(name) > count, name .. " was not reached")
  end
end

describe("internal operators", function()
  local claimed = { ON_RANKS }

  for public, names in require("pl.tablex").sort(BY_CASES) do
    claimed[#claimed + 1] = names
    it("are reached by the cases of " .. public, function()
      assert_reaches(names, function()
        for number in ipairs(catalogue.cases[public]) do
          checks.case(public, number)
        end
      end)
    end)
  end

  for _, claim in ipairs(BY_SPECS) do
    local names, file, text = claim[1], unpack(claim[2])
    claimed[#claimed + 1] = names
    it("are reached by calls as in " .. file, function()
      assert(assert(require("pl.utils").readfile(file)):find(text, 1, true), "it no longer holds " .. text)
      assert_reaches(names, claim[3])
    end)
  end

  it("are reached by collectives and the wrapper", function()
    ranks.run(2, use_ranks, { device = "cpu", values = { ON_RANKS } })
  end)

  it("are all claimed in this file", function()
    local all, missing = " " .. table.concat(claimed, " "):gsub("%s+", " ") .. " ", {}
    for name, operator in pairs(operators.declared) do
      missing[#missing + 1] = operator.exposure == 0 and not all:find(" " .. name .. " ", 1, true) and name or nil
    end
    assert.same({}, missing)
  end)
end)
