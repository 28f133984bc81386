-- Float32 sums of millions of terms, against float64. The emulator gets sizes that only just reach the same paths.
local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local F = ddp.nn.functional
local ON_CPU = tensors.device == "cpu"
local LONG = ON_CPU and 2 ^ 21 or 2 ^ 17

--- Compares the result and, for a gradient of uniform values, the inputs' gradients.
local function assert_accurate(fn, shapes, dtype, tolerance)
  ddp.manual_seed(1)
  local leaves, wide = {}, {}
  for position, shape in ipairs(shapes) do
    leaves[position] = ddp.rand(shape):to(dtype or "float32"):requires_grad_()
    wide[position] = leaves[position]:detach():cpu():double():requires_grad_()
  end
  local result, expected = fn(unpack(leaves)), fn(unpack(wide))
  local seed = ddp.rand_like(result)
  local found = { result, ddp.autograd.grad(result, leaves, { grad_outputs = seed }) }
  expected = { expected, ddp.autograd.grad(expected, wide, { grad_outputs = seed:cpu():double() }) }
  for position, wanted in ipairs(expected) do
    tensors.assert_close_to_largest(found[position]:cpu(), wanted, tolerance or 1e-5)
  end
end

local function it_is_accurate(title, fn, ...)
  local shapes = { ... }
  it(title .. " stays accurate", function()
    assert_accurate(fn, shapes)
  end)
end

local function with(fn, ...)
  local rest = { ... }
  return function(...)
    local given = { ... }
    for _, value in ipairs(rest) do
      given[#given + 1] = value
    end
    return (fn(unpack(given)))
  end
end

describe("a long sum in", function()
  after_each(collectgarbage)

  it("dot, mv, mm and linear is within 1e-5 over 5e7 values", function()
    ddp.manual_seed(1)
    local a = ddp.rand(ON_CPU and 5e7 or LONG)
    local row, expected = a:unsqueeze(1), a:square():sum():item()
    for _, found in ipairs({ a:dot(a), row:mv(a), row:mm(row:t()), F.linear(row, row) }) do
      tensors.assert_close(found:item(), expected, 1e-5)
    end
  end)

  it_is_accurate("a transposed matrix by a vector", function(a, b)
    return a:t():mv(b)
  end, { LONG, 3 }, { LONG })
  it_is_accurate("a few chunks of a batch", ddp.bmm, { 3, 2, 40001 }, { 3, 40001, 5 })
  it_is_accurate("many chunks of a batch", ddp.bmm, { 2, 3, 100003 }, { 2, 100003, 2 })
  it_is_accurate("linear of many features", F.linear, { 3, LONG / 2 }, { 2, LONG / 2 }, { 2 })
  it_is_accurate("linear of many rows", F.linear, { LONG, 1 }, { 3, 1 }, { 3 })

  it("a 16-bit product is rounded once", function()
    assert_accurate(F.linear, { { 2, 2 ^ 18 + 5 }, { 2, 2 ^ 18 + 5 }, { 2 } }, "bfloat16", 2 ^ -8)
  end)

  it("a product of narrow integers wraps as one of int64 does", function()
    local a, b = ddp.randint(0, 255, { 2, 260, 520 }), ddp.randint(0, 255, { 257, 520 })
    a = ON_CPU and a or a:narrow(2, 1, 2)
    for _, dtype in ipairs({ "uint8", "int32" }) do
      local bias = b:select(2, 1)
      assert.is_true(F.linear(a:to(dtype), b:to(dtype), bias:to(dtype)):equal(F.linear(a, b, bias):to(dtype)))
      assert.is_true(a:to(dtype):bmm(a:to(dtype):transpose(2, 3)):equal(a:bmm(a:transpose(2, 3)):to(dtype)))
    end
  end)

  -- A GPU cuts a convolution only beyond 2^20 pixels.
  it_is_accurate(
    "a convolution of one long signal",
    with(F.conv1d, 1, 2),
    { 1, 1, ON_CPU and LONG or 2 ^ 20 + 9 },
    { 1, 1, 3 },
    { 1 }
  )
  it_is_accurate("a convolution of a long filter", F.conv1d, { 1, 1, LONG + 2 ^ 18 + 1 }, { 1, 1, LONG + 2 ^ 18 })
  if ON_CPU then
    it_is_accurate("a convolution of many images", F.conv2d, { 2051, 1, 33, 33 }, { 1, 1, 2, 2 }, { 1 })
    it_is_accurate(
      "a convolution of large images",
      with(F.conv2d, { 2, 1 }, { 3, 1 }, 2),
      { 2, 2, 900, 700 },
      { 2, 2, 3, 2 },
      { 2 }
    )
    it_is_accurate(
      "a convolution of few, long rows",
      with(F.conv2d, { padding = { 4, 1 } }),
      { 1, 1, 1, 140000 },
      { 1, 1, 2, 3 }
    )
    it_is_accurate("a first layer's convolution", with(F.conv2d, 1, 1), { 2, 1, 600, 500 }, { 16, 1, 3, 3 }, { 16 })
  end

  it_is_accurate("a global average", with(F.adaptive_avg_pool2d, 1), { 1, 1, LONG / 1024, 1024 })
  it_is_accurate("a large pooling window", with(F.avg_pool2d, { LONG / 1024, 256 }), { 1, 2, LONG / 1024, 512 })
  it_is_accurate("pooling that enlarges", with(F.adaptive_avg_pool2d, { LONG / 1024, 1024 }), { 1, 1, 1, 1 })
  it_is_accurate("interpolation that enlarges", with(F.interpolate, { size = LONG, mode = "linear" }), { 1, 1, 2 })

  it_is_accurate("layer norm of a long row", with(F.layer_norm, { LONG }), { 1, LONG })
  it_is_accurate("layer norm of many rows", function(x, weight, bias)
    return F.rms_norm(x, { 2 }, weight, 0.1) + F.layer_norm(x * 0, { 2 }, nil, bias)
  end, { LONG / 2, 2 }, { 2 }, { 2 })
  it_is_accurate("softmax across rows", with(F.log_softmax, 1), { LONG / 2, 2 })
  it_is_accurate("cumsum", with(ddp.cumsum, 1), { LONG })

  it_is_accurate("attention to many keys", function(query, keys)
    return F.scaled_dot_product_attention(query, keys, keys)
  end, { 1, 1, 1, 1 }, { 1, 1, LONG, 1 })

  local function ids_like(x, count)
    return ddp.full({ count }, 2, { dtype = "int64", device = x.device })
  end
  it_is_accurate("index_add", function(x, source)
    return x:index_add(1, ids_like(x, LONG), source)
  end, { 3 }, { LONG })
  it_is_accurate("the gradient of an embedding", function(weight)
    return F.embedding(ids_like(weight, LONG / 4), weight)
  end, { LONG / 4 + 1, 5 })

  it("index_add counts past 2^24", function()
    local count = ON_CPU and 2 ^ 25 or LONG
    assert.same({ count }, ddp.zeros(1):index_add(1, ddp.ones(1, { dtype = "int64" }):expand(count), 1):tolist())
  end)
end)

describe("the gradients of a 16-bit tensor that is used 1,000 times", function()
  it("add up in float32, for a leaf, a result and a hook, and to the second order", function()
    for _, dtype in ipairs({ "bfloat16", "float16" }) do
      local leaf = ddp.ones(2, { dtype = dtype, requires_grad = true })
      local result, uses, seen = leaf * 1, {}, nil
      result:register_hook(function(grad)
        seen = { grad.dtype, grad:tolist() }
      end)
      for use = 1, ON_CPU and 1000 or 400 do
        uses[use] = leaf * result * 2.5
      end
      local total, expected = ddp.stack(uses):float():sum(), ddp.full({ 2 }, #uses * 2.5):to(dtype):tolist()
      local first = ddp.autograd.grad(total, leaf, { create_graph = true })
      assert.same({ dtype, expected }, seen)
      assert.equal(dtype, first.dtype)
      for _, grad in ipairs({ first, (ddp.autograd.grad(first:sum(), leaf)) }) do
        tensors.assert_close(grad:float(), ddp.full({ 2 }, #uses * 5), 2 ^ -7)
      end
    end
  end)
end)
