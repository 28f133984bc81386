local catalogue = require("spec.ops.table.catalogue")
local ddp = require("ddp")
local fixture = require("spec.autograd.autocast_fixture")
local tensors = require("spec.support.tensors")

local nn, F = ddp.nn, ddp.nn.functional
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local function mixed(fn, ...)
  return ddp.autocast("bfloat16", fn, ...)
end

local function product_dtype()
  return ddp.eye(2):matmul(ddp.eye(2)).dtype
end

local function wave(phase, ...)
  local shape = { ... }
  local angles = ddp.arange(1, ddp.empty(shape):numel(), { dtype = "float64" }):square() * phase
  return (angles:sin() * 0.5):float():view(shape)
end

-- stylua: ignore
local CALLS = {
  mv = function(x, y) return x:mv(y[1]) end,
  bmm = function(x, y) return x:unsqueeze(1):bmm(y:unsqueeze(1)) end,
  dot = function(x, y) return x[1]:dot(y[1]) end,
  outer = function(x, y) return x[1]:outer(y[1]) end,
  linear = function(x, y) return F.linear(x, y, y[1]) end,
  conv1d = function(x, y) return F.conv1d(x, y:view(4, 4, 1)) end,
  conv2d = function(x, y) return F.conv2d(x:view(1, 4, 2, 2), y:view(4, 4, 1, 1)) end,
  conv_transpose2d = function(x, y) return F.conv_transpose2d(x:view(1, 4, 2, 2), y:view(4, 4, 1, 1)) end,
  attention = function(x, y) return F.scaled_dot_product_attention(x, y, y) end,
  cross_entropy = function(x, _, indices) return F.cross_entropy(x, indices[1]) end,
  nll_loss = function(x, _, indices) return F.nll_loss(x, indices[1]) end,
  cat = function(x, y) return ddp.cat({ x, y }) end,
  scatter_add = function(x, y, indices) return x:scatter_add(2, indices, y) end,
}
local WITH_NUMBER = { softmax = 2, log_softmax = 2, cumsum = 2, logsumexp = 2, pow = 3 }
local PAIRS =
  { { "float32", "float32" }, { "bfloat16", "bfloat16" }, { "bfloat16", "float32" }, { "float64", "float64" } }

local function call(name, x, y)
  if CALLS[name] then
    return CALLS[name](x, y, ddp.ones({ 4, 4 }, { dtype = "int64" }))
  end
  local takes_two = name == "matmul" or name == "mm" or name == "add" or name:find("_loss") or name:find("_logits")
  return catalogue.find(name)(x, takes_two and y or WITH_NUMBER[name])
end

describe("ddp.autocast", function()
  before_each(function()
    ddp.manual_seed(1)
  end)

  it("gives PyTorch's dtypes, and gradients of each leaf's own", function()
    for name, expected in pairs(fixture.dtypes) do
      local found = {}
      for position, pair in ipairs(PAIRS) do
        local x = ddp.rand(4, 4):to(pair[1]):requires_grad_()
        local result = mixed(call, name, x, ddp.rand(4, 4):to(pair[2]))
        result:sum():backward()
        assert.equal(pair[1], x.grad.dtype)
        found[position] = result.dtype
      end
      assert.equal(name .. ": " .. expected, name .. ": " .. table.concat(found, " "))
    end
  end)

  it("gives PyTorch's values and gradients", function()
    local found = {
      filters = wave(2, 4, 1, 3, 3):requires_grad_(),
      gain = wave(3, 4):requires_grad_(),
      mixer = wave(4, 4, 4):requires_grad_(),
      head = wave(5, 3, 4):requires_grad_(),
      bias = wave(6, 3):requires_grad_(),
    }
    mixed(function()
      local x = F.layer_norm(F.conv2d(wave(1, 2, 1, 4, 5), found.filters):flatten(3):transpose(2, 3), 4, found.gain)
      x = F.scaled_dot_product_attention(F.gelu(x:matmul(found.mixer)), x, x)
      found.logits = F.linear(x:mean(2), found.head, found.bias)
      found.loss = F.cross_entropy(found.logits, ddp.tensor({ 3, 1 }, { dtype = "int64" }))
    end)
    found.loss:backward()
    for name, expected in pairs(fixture.values) do
      local actual = (name == "loss" or name == "logits") and found[name] or found[name].grad
      tensors.assert_close_to_largest(actual:flatten(), ddp.tensor(expected):flatten(), 0.02)
    end
  end)

  it("rounds the factors, but sums in float32, and leaves integers alone", function()
    local x, ones = ddp.full({ 1, 1024 }, 1 + 2 ^ -10), ddp.ones(1024, 1)
    assert.equal(1025, x:matmul(ones):item())
    assert.equal(1024, mixed(ddp.matmul, x, ones):item())
    assert.equal(1001, mixed(ddp.sum, ddp.ones(1001):bfloat16()):item())
    assert.equal("int64", mixed(ddp.matmul, ones:long():t(), ones:long()).dtype)
  end)

  it("nests, passes results on, and restores the state after an error", function()
    assert.same({ 1, nil, 3 }, { mixed(unpack, { 1, nil, 3 }, 1, 3) })
    mixed(function()
      assert.equal("float32", ddp.autocast(false, product_dtype))
      assert.is_false(ddp.autocast(false, ddp.is_autocast_enabled))
      assert.equal("bfloat16", ddp.autocast(false, mixed, product_dtype))
      assert.is_false(pcall(ddp.autocast, false, error))
      assert.equal("bfloat16", product_dtype())
      assert.is_true(ddp.is_autocast_enabled())
    end)
    assert.is_false(pcall(mixed, error))
    assert.equal("float32", product_dtype())
  end)

  it("refuses other dtypes", function()
    assert_raises(function()
      ddp.autocast("float16", product_dtype)
    end, "unless the loss is scaled")
    assert_raises(function()
      ddp.autocast(product_dtype)
    end, '"bfloat16" or false')
    assert_raises(function()
      ddp.autocast("bfloat16")
    end, "fn")
    assert_raises(function()
      nn.DDP(nn.Linear(1, 1), { autocast = true })
    end, "nn.DDP: autocast", '"bfloat16" or false')
  end)

  it("converts a weight once in a region, and frees the copy at its end", function()
    local weight, x = nn.Parameter(ddp.randn(256, 256)), ddp.randn(1, 256):bfloat16()
    local function live()
      collectgarbage()
      collectgarbage()
      return ddp.memory_stats(tensors.device).allocated_bytes
    end
    local before, copy = live(), 2 * weight:numel()
    mixed(function()
      local y = x:requires_grad_()
      for _ = 1, 8 do
        y = mixed(F.linear, y, weight)
      end
      assert.is_true(live() - before >= copy and live() - before < 2 * copy)
      for _ = 1, 20 do
        F.linear(x, ddp.randn(256, 256):requires_grad_())
        live()
      end
      assert.is_true(live() - before < 20 * copy)
    end)
    assert.is_true(live() - before < copy)
  end)

  it("converts a frozen weight once for all regions, until it changes or dies", function()
    local function live()
      collectgarbage()
      collectgarbage()
      return ddp.memory_stats(tensors.device).allocated_bytes
    end
    local x, before = ddp.ones(8, 256, { dtype = "bfloat16" }), live()
    local held = { nn.Parameter(ddp.ones(256, 256), false) }
    local copy = 2 * held[1]:numel()
    local function products()
      local whole = mixed(F.linear, x, held[1])
      local part = mixed(ddp.matmul, x, held[1]:narrow(1, 2, 9):t())
      return { whole[1][1]:item(), whole[1][2]:item(), part[1][1]:item() }
    end
    for _ = 1, 3 do
      assert.same({ 256, 256, 256 }, products())
      assert.equal(3, math.floor((live() - before) / copy + 0.5))
    end
    held[1][2]:mul_(2)
    assert.equal(2, math.floor((live() - before) / copy + 0.5))
    assert.same({ 256, 512, 512 }, products())
    held[1].data:add_(1)
    assert.same({ 512, 768, 768 }, products())
    mixed(ddp.einsum, "ij->ij", held[1]):zero_()
    assert.same({ 512, 768, 768 }, products())
    held[1].data = ddp.zeros(256, 256)
    assert.same({ 0, 0, 0 }, products())
    held[1] = nil
    assert.is_true(live() - before < copy)
  end)

  it("converts an input once for layers in a row, and again when it changes", function()
    local layer, x = nn.Linear(256, 1, { bias = false }), ddp.ones(512, 256)
    layer.weight:detach():fill_(1)
    mixed(function()
      local first = layer(x)
      local before = ddp.memory_stats(tensors.device).allocated_bytes
      local second = layer(x)
      assert.is_true(ddp.memory_stats(tensors.device).allocated_bytes - before < x:numel())
      assert.is_true(first:equal(second))
      assert.equal(512, layer(x:mul_(2))[1]:item())
      x.data = ddp.zeros(512, 256)
      assert.equal(0, layer(x)[1]:item())
    end)
  end)

  it("sees every change of a weight inside a region", function()
    local layer, x = nn.Linear(1, 1, { bias = false }), ddp.ones(1, 1)
    local optimizer = ddp.optim.SGD(layer:parameters(), { lr = 1 })
    mixed(function()
      nn.init.constant_(layer.weight, 4)
      assert.equal(4, ddp.no_grad(layer, x):item())
      layer(x):sum():backward()
      optimizer:step()
      assert.equal(3, layer(x):item())
      layer.weight:detach()[1]:fill_(5)
      assert.equal(5, layer(x):item())
      layer:load_state_dict({ weight = ddp.full({ 1, 1 }, 7) })
      assert.equal(7, layer(x):item())
      local rows = nn.Parameter(ddp.tensor({ { 1 }, { 2 } }))
      assert_close({ x:matmul(rows[1]), x:matmul(rows[2]), x:matmul(rows:t()) }, { { 1 }, { 2 }, { { 1, 2 } } })
    end)
  end)

  it("adds the gradients of a weight's uses in float32", function()
    local weight = nn.Parameter(ddp.ones(1, 1))
    mixed(function()
      local total = 0
      for _ = 1, 301 do
        total = total + F.linear(ddp.ones(1, 1), weight):sum()
      end
      total:backward()
    end)
    assert.equal(301, weight.grad:item())
  end)

  it("covers a custom function's forward, but nothing of backward", function()
    local seen, x = {}, ddp.full({ 1, 1 }, 1 + 2 ^ -10):requires_grad_()
    local spy = ddp.autograd.Function("spy", {
      forward = function(_, input)
        seen.forward = product_dtype()
        return input:clone()
      end,
      backward = function(_, grad)
        seen.backward = product_dtype()
        return grad
      end,
    })
    x:register_hook(function()
      seen.hook = product_dtype()
    end)
    local square = x:matmul(x)
    mixed(function()
      spy(square):backward()
      seen.after = product_dtype()
    end)
    assert.same({ forward = "bfloat16", backward = "float32", hook = "float32", after = "bfloat16" }, seen)
    assert.equal(2 + 2 ^ -9, x.grad:item())
  end)

  it("gives second derivatives", function()
    local x = ddp.tensor({ { 3 } }):requires_grad_()
    local slope = ddp.autograd.grad(mixed(ddp.matmul, x, x), { x }, { create_graph = true })
    slope:backward()
    assert.same({ 6, 2 }, { slope:item(), x.grad:item() })
  end)

  it("is entered again by recompute, also where a wrapped model switches it off", function()
    local Net = nn.Module:extend("Net")
    function Net:init()
      self.body, self.head = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), nn.Sequential(nn.Linear(4, 2), nn.Tanh())
    end
    function Net:forward(x, run)
      return ddp.autocast(false, run, self.head, run(self.body, self.body(x)):float())
    end
    local model, x, gradients = nn.DDP(Net(), { autocast = "bfloat16" }), ddp.randn(3, 4), {}
    local function plainly(fn, ...)
      return fn(...)
    end
    for position, run in ipairs({ plainly, ddp.autograd.recompute }) do
      model:zero_grad()
      model(x, run):sum():backward()
      gradients[position] = { model.body[1].weight.grad:clone(), model.head[1].weight.grad:clone() }
    end
    assert_close(gradients[2], gradients[1], 0)
  end)

  it("runs the library's layers, which keep float32 parameters and statistics", function()
    local function attend(layer, x, need_weights)
      return layer(x, x, x, { need_weights = need_weights, is_causal = true })
    end
    local cases = {
      { nn.LSTM(4, 3, 2), "bfloat16" },
      { nn.GRU(4, 3), "bfloat16" },
      { nn.MultiheadAttention(4, 2, { add_bias_kv = true }), "bfloat16", attend, true },
      { nn.MultiheadAttention(4, 2), "bfloat16", attend, false },
      { nn.Sequential(nn.Conv1d(2, 4, 1), nn.BatchNorm1d(4), nn.GroupNorm(2, 4), nn.RMSNorm(4)), "bfloat16" },
      { nn.Sequential(nn.Linear(4, 4), nn.LazyLinear(3), nn.ActNorm()), "float32" },
    }
    for _, case in ipairs(cases) do
      local layer, x = case[1], ddp.randn(5, 2, 4)
      local function run()
        return ((case[3] or layer.forward)(layer, x, case[4]))
      end
      local output = mixed(run)
      assert.equal(case[2], output.dtype)
      output:sum():backward()
      for _, parameter in ipairs(layer:parameters()) do
        assert.same({ "float32", "float32" }, { parameter.dtype, parameter.grad.dtype })
      end
      assert_close(output, run(), 0.06)
    end
  end)

  it("leaves initialisers their precision", function()
    local basis = mixed(nn.init.orthogonal_, ddp.empty(6, 6))
    assert_close(basis:matmul(basis:t()), ddp.eye(6))
  end)
end)
