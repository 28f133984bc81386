local ddp = require("ddp")
local fixture = require("spec.ops.vocabulary_fixture")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")
local waves = require("spec.support.waves")

local nn, F = ddp.nn, ddp.nn.functional
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function ids(list)
  return layers.tensor(list, "int64")
end

local function table_of(settings)
  settings.freeze = false
  return nn.Embedding.from_pretrained(waves.wave({ 6, 3 }, 1), settings)
end

describe("embedding", function()
  it("looks up rows by ids of any shape", function()
    local weight = layers.tensor({ { 1, 2 }, { 3, 4 }, { 5, 6 } })
    assert_close(
      F.embedding(ids({ { 3, 1 }, { 2, 2 } }):t(), weight),
      { { { 5, 6 }, { 3, 4 } }, { { 1, 2 }, { 3, 4 } } }
    )
    assert_close(F.embedding(ids(2):int(), weight), { 3, 4 })
    weight:requires_grad_()
    for _, sparse in ipairs({ false, true }) do
      local none = F.embedding(ddp.zeros({ 0, 4 }):long(), weight, { sparse = sparse })
      assert.are.same({ 0, 4, 2 }, none.shape)
      assert_close(ddp.autograd.grad(none:sum(), weight):to_dense(), ddp.zeros(3, 2))
    end
  end)

  it("is differentiable twice, in any layout", function()
    local function cubed(weight)
      return F.embedding(ids({ 4, 1, 4 }), weight) ^ 3
    end
    layers.assert_differentiable(cubed, { layers.random(4, 2) })
    layers.assert_any_layout(cubed, { layers.random(4, 2) })
  end)

  it("sums a 16-bit gradient in float32", function()
    local layer = nn.Embedding(2, 1, { dtype = "bfloat16" })
    layer(ddp.ones(512):long()):sum():backward()
    assert_close(layer.weight.grad, { { 512 }, { 0 } })
  end)

  for _, case in ipairs(fixture.trainings) do
    it("trains as in PyTorch: " .. case[1] .. ", " .. tostring(table_of(case[3])), function()
      local layer = table_of(case[3])
      local optimizer = ddp.optim[case[1]](layer:parameters(), case[2])
      for _, batch in ipairs(fixture.ids) do
        optimizer:zero_grad()
        layer(ids(batch)):mul(2):sin():sum():backward()
        optimizer:step()
      end
      assert_close(waves.digest(layer.weight), case[4], 1e-9)
    end)
  end

  it("starts normal with a zero padding row, or frozen from given weights", function()
    ddp.manual_seed(1)
    local layer = nn.Embedding(100, 20, -1)
    assert_close(layer.weight[100], ddp.zeros(20), 0)
    assert_close(layer:state_dict().weight:std(), 1, 0.06)
    assert.is_false(nn.Embedding:from_pretrained(ddp.ones(2, 2)).weight.requires_grad)
  end)

  it("says what is wrong with ids", function()
    assert_raises(function()
      nn.Embedding(3, 2)(ids({ 1, 0 })):tolist()
    end, "embedding: input[2] is 0, but ids count from 1 to 3")
    assert_raises(function()
      nn.Embedding(3, 2)(ddp.ones(2))
    end, "must be int64")
    assert_raises(function()
      nn.Embedding(3, 2, 0)
    end, "padding_idx", "count from 1 to 3")
  end)

  it("has one_hot beside it", function()
    assert_close(F.one_hot(ids({ 3, 1 })), { { 0, 0, 1 }, { 1, 0, 0 } })
    assert.are.same({ 0, 4 }, F.one_hot(ddp.zeros(0):long(), 4).shape)
    assert_raises(function()
      F.one_hot(ids({ 1, 5 }), 4):tolist()
    end, "one_hot: input[2] is 5, but classes count from 1 to 4")
  end)
end)

describe("a sparse gradient", function()
  local function with_gradient(...)
    local layer = table_of({ sparse = true, padding_idx = 6 })
    for _, batch in ipairs({ ... }) do
      layer(ids(batch)):sum():backward()
    end
    return layer, layer.weight.grad
  end

  local function column(grad)
    return grad:to_dense():select(2, 1)
  end

  it("accumulates, coalesces and prints", function()
    local _, grad = with_gradient({ 4, 6, 1 }, { 4 })
    assert.is_true(grad.is_sparse)
    assert.are.same({ 6, 3 }, grad.shape)
    assert_close(grad:_indices(), { { 4, 1, 4 } })
    assert.is_true(grad:coalesce():is_coalesced())
    assert.is_false(grad:is_coalesced())
    assert_close({ grad:indices(), grad:values() }, { { { 1, 4 } }, { { 1, 1, 1 }, { 2, 2, 2 } } })
    assert.matches("rows {1, 4}\n{{1, 1, 1},\n {2, 2, 2}}\n[sparse float64 {6, 3}", tostring(grad), 1, true)
  end)

  it("does not change with the ids that made it", function()
    local layer, batch = table_of({ sparse = true }), ids({ 2 })
    layer(batch):sum():backward()
    batch:fill_(5)
    assert_close(layer.weight.grad:indices(), { { 2 } })
  end)

  it("adds to a dense one, in either order, for a tied weight", function()
    for _, order in ipairs({ { 1, 2 }, { 2, 1 } }) do
      for _, at_once in ipairs({ true, false }) do
        local layer, total = table_of({ sparse = true }), 0
        for _, part in ipairs(order) do
          local loss = (part == 1 and layer(ids({ 2, 2 })) or layer.weight):sum()
          total = total + loss
          if not at_once then
            loss:backward()
          end
        end
        if at_once then
          total:backward()
        end
        assert_close(layer.weight.grad:select(2, 1), { 1, 3, 1, 1, 1, 1 })
      end
    end
  end)

  it("is dense under create_graph, and behind another operator", function()
    local layer = table_of({ sparse = true, padding_idx = 1 })
    local grad = ddp.autograd.grad(layer(ids({ 1, 2 })):square():sum(), layer.weight, { create_graph = true })
    assert.is_false(grad.is_sparse)
    assert_close(column(ddp.autograd.grad(grad:sum(), layer.weight)), { 0, 2, 0, 0, 0, 0 })
    F.embedding(ids({ 3 }), layer.weight * 2, { sparse = true }):sum():backward()
    assert_close(layer.weight.grad:select(2, 1), { 0, 0, 2, 0, 0, 0 })
  end)

  it("passes through hooks, scaling, copies, conversion and zero_grad", function()
    local layer = table_of({ sparse = true })
    layer.weight:register_hook(function(grad)
      return grad * 4
    end)
    layer(ids({ 1 })):sum():backward()
    local copy = layer.weight.grad:clone()
    layer.weight.grad.data:div_(2)
    assert_close(column(copy - layer.weight.grad * 3), { -2, 0, 0, 0, 0, 0 })
    layer:to("float32")
    assert.are.same({ true, "float32" }, { layer.weight.grad.is_sparse, layer.weight.grad.dtype })
    assert_close(column(ddp.ones(6, 3):sub_(layer.weight.grad, { alpha = 2 })), { -3, 1, 1, 1, 1, 1 })
    layer:zero_grad(false)
    assert.are.same({ 1, 0 }, layer.weight.grad:indices().shape)
  end)

  it("is refused by whatever needs dense memory", function()
    local _, grad = with_gradient({ 1 })
    for _, use in ipairs({ ddp.exp, ddp.tolist, ddp.t, ddp.requires_grad_, nn.Parameter, ddp.byte, ddp.sum }) do
      assert_raises(function()
        use(grad)
      end, "sparse", ":to_dense()")
    end
    assert_raises(function()
      grad:mul_(ddp.ones(3))
    end, "single number")
    assert_raises(function()
      ddp.sparse_coo_tensor(ids({ { 7 } }), ddp.ones(1, 3), { 6, 3 }):to_dense():tolist()
    end, "indices[1] is 7, but rows count from 1 to 6")
  end)

  for name, options in pairs({
    SGD = { momentum = 0.9, weight_decay = 0.1 },
    Adam = { amsgrad = true, weight_decay = 0.1 },
    AdamW = {},
    RMSprop = { momentum = 0.5, centered = true },
  }) do
    it("makes " .. name .. " move its rows as a dense one would, and no others", function()
      local layer, touched = table_of({ sparse = true }), ids({ 2, 5 })
      local twin = nn.Parameter(layer.weight:detach():index_select(1, touched))
      local optimizer = ddp.optim[name]({ layer.weight, twin }, options)
      for _ = 1, 3 do
        optimizer:zero_grad()
        layer(ids({ 5, 2, 5 })):sin():sum():backward()
        F.embedding(ids({ 2, 1, 2 }), twin):sin():sum():backward()
        optimizer:step()
      end
      local expected = waves.wave({ 6, 3 }, 1):index_copy(1, touched, twin)
      assert_close(layer.weight, expected, 1e-12)
      optimizer:zero_grad(false)
      optimizer:step()
      assert_close(layer.weight, expected, 1e-12)
    end)
  end

  it("is skipped if it is not finite", function()
    local layer, grad = with_gradient({ 1 })
    grad:mul_(0 / 0)
    assert.is_false(ddp.optim.SGD(layer:parameters(), { skip_nonfinite = true }):step())
  end)
end)

describe("a tied weight", function()
  it("takes one step with the sum of its gradients, also after to and load_state_dict", function()
    local model = nn.Sequential(nn.Embedding(1, 1), nn.Linear(1, 1, false))
    model[2].weight = model[1].weight
    model:to("float64")
    model:load_state_dict({ ["0.weight"] = ddp.ones(1, 1), ["1.weight"] = ddp.ones(1, 1) })
    model[1](ids({ 1 })):add(model[2](layers.tensor({ { 1 } }))):sum():backward()
    ddp.optim.SGD(model:parameters(), 0.1):step()
    assert_close({ model[1].weight, model[2].weight }, { { { 0.8 } }, { { 0.8 } } })
  end)
end)
