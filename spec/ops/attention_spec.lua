local ddp = require("ddp")
local layers = require("spec.support.layers")
local tensors = require("spec.support.tensors")

local attention, random = ddp.nn.functional.scaled_dot_product_attention, layers.random

local function plain(q, k, v, options)
  if options.enable_gqa then
    local heads = ((ddp.arange(q:size(2), { device = q.device }) * k:size(2)) / q:size(2)):ceil():long()
    k, v = k:index_select(2, heads), v:index_select(2, heads)
  end
  local scores = q:matmul(k:transpose(-1, -2)) * (options.scale or q:size(-1) ^ -0.5)
  local mask = options.is_causal and ddp.ones_like(scores):tril():gt(0) or options.attn_mask
  local weights = scores:exp() * (mask and (mask.dtype == "bool" and mask or mask:exp()) or 1)
  return (weights / weights:sum(-1, true):clamp(1e-100)):matmul(v)
end

local function with(options, form)
  return function(q, k, v)
    return (form or attention)(q, k, v, options)
  end
end

describe("scaled_dot_product_attention", function()
  ddp.manual_seed(1)
  local hiding = random(35, 70):gt(0):logical_and(random(35, 1):gt(-0.5))
  local cases = {
    ["causal, over several tiles"] = { { 1, 2, 70, 8 }, { 1, 2, 70, 8 }, 8, { is_causal = true, scale = 0.2 } },
    ["causal, with more keys"] = { { 2, 5, 64 }, { 2, 40, 64 }, 33, { is_causal = true } },
    ["causal, with more queries"] = { { 50, 100 }, { 35, 100 }, 128, { is_causal = true } },
    ["many keys, in large blocks"] = { { 2, 70, 5 }, { 2, 530, 5 }, 35, { scale = 0.7 } },
    ["one query"] = { { 3, 1, 17 }, { 3, 19, 17 }, 17, { is_causal = false } },
    ["wide heads"] = { { 3, 130 }, { 4, 130 }, 1, { is_causal = false } },
    ["a bool mask that hides whole rows"] = { { 35, 4 }, { 70, 4 }, 3, { attn_mask = hiding } },
    ["an added mask"] = { { 2, 3, 2, 3, 4 }, { 3, 1, 5, 4 }, 2, { attn_mask = random(2, 1, 1, 1, 5):float() } },
    ["shared keys"] = { { 2, 4, 3, 4 }, { 2, 2, 5, 4 }, 4, { enable_gqa = true } },
  }
  for name, case in pairs(cases) do
    it("follows its definition: " .. name, function()
      ddp.manual_seed(2)
      local value_shape, options = { unpack(case[2]) }, case[4]
      value_shape[#value_shape] = case[3]
      local inputs = { random(unpack(case[1])), random(unpack(case[2])), random(unpack(value_shape)) }
      local expected = layers.result_and_gradients(with(options, plain), inputs)
      tensors.assert_close(layers.result_and_gradients(with(options), inputs), expected, 1e-6)
      tensors.assert_close(layers.result_and_gradients(with(options), inputs, "float32"), expected, 1e-4)
    end)
  end

  it("has two derivatives, also for the mask, in any layout and in 16 bits", function()
    local inputs, causal = { random(2, 3, 2), random(2, 3, 2), random(2, 3, 2) }, with({ is_causal = true })
    layers.assert_differentiable(causal, inputs)
    layers.assert_differentiable(attention, { random(2, 2), random(3, 2), random(3, 1), random(2, 3) })
    layers.assert_any_layout(causal, inputs)
    layers.assert_follows_float64(causal, inputs, "bfloat16", 3e-2)
    layers.assert_follows_float64(causal, inputs, "float16", 5e-3)
  end)

  if tensors.device == "cpu" then
    it("gives the same bits with any number of threads", function()
      local inputs = { random(2, 4, 200, 8), random(2, 2, 200, 8), random(2, 2, 200, 8) }
      layers.assert_any_thread_count(with({ is_causal = true, enable_gqa = true }), inputs, "float32", 0)
    end)
  end

  it("drops weights, and the same ones in backward", function()
    local inputs = { random(6, 2):float(), random(7, 2):float(), ddp.eye(7, { device = tensors.device }) }
    local function dropped(q, k, v)
      ddp.manual_seed(3)
      return attention(q, k, v, { dropout_p = 0.5 })
    end
    local found = layers.result_and_gradients(dropped, inputs, "float32")
    local kept = found[1]:gt(0)
    assert.near(21, kept:sum():item(), 12)
    local function by_hand(q, k, v)
      return (plain(q, k, inputs[3]:double(), {}) * kept * 2):matmul(v)
    end
    tensors.assert_close(found, layers.result_and_gradients(by_hand, inputs))
  end)

  it("drops the weights that dropout would, in the kernels and under create_graph", function()
    for _, dtype in ipairs({ "float32", "float64" }) do
      for _, is_causal in ipairs({ false, true }) do
        local q, k, v = random(2, 4, 37, 3):to(dtype), random(2, 2, 67, 3):to(dtype), random(2, 2, 67, 2):to(dtype)
        local options = { dropout_p = 0.3, is_causal = is_causal, enable_gqa = true }
        ddp.manual_seed(3)
        local factors = ddp.nn.functional.dropout(q:new_ones(2, 4, 37, 67), 0.3)
        local function by_hand(query, key, value)
          local weights =
            plain(query, key, ddp.eye(67, { dtype = dtype, device = q.device }):expand(2, 2, 67, 67), options)
          return (weights * factors):matmul(ddp.stack({ value, value }, 3):flatten(2, 3))
        end
        local function dropped(...)
          ddp.manual_seed(3)
          return with(options)(...)
        end
        local expected = layers.result_and_gradients(by_hand, { q, k, v }, dtype)
        tensors.assert_close(layers.result_and_gradients(dropped, { q, k, v }, dtype), expected, 1e-4)
        q:requires_grad_()
        local of_reference = ddp.autograd.grad(dropped(q, k, v):sum(), { q }, { create_graph = true })
        tensors.assert_close(of_reference, ddp.autograd.grad(by_hand(q, k, v):sum(), { q }), 1e-4)
      end
    end
  end)

  it("does not store the weights for dropout", function()
    local length = tensors.device == "cpu" and 4096 or 512
    local x = random(1, 1, length, 4):float():requires_grad_()
    local threads = ddp.get_num_threads()
    finally(function()
      ddp.set_memory_limit(2 ^ 50, tensors.device)
      ddp.set_num_threads(threads)
    end)
    ddp.set_num_threads(1)
    collectgarbage()
    local tenth_of_weights = 0.4 * length ^ 2
    ddp.set_memory_limit(
      ddp.memory_stats(tensors.device).allocated_bytes + math.floor(tenth_of_weights),
      tensors.device
    )
    attention(x, x, x, { dropout_p = 0.1, is_causal = true }):sum():backward()
    assert.is_true(x.grad:isfinite():all():item())
  end)

  it("takes heads cut from one projection, and lets them be joined without a copy", function()
    local function block(packed)
      local q, k, v = unpack(packed:view(2, 5, 6, 4):transpose(2, 3):chunk(3, 2))
      return attention(q, k, v, { is_causal = true }):transpose(2, 3)
    end
    assert.is_true(block(random(2, 5, 24):float()):is_contiguous())
    layers.assert_follows_float64(block, { random(2, 5, 24) }, "float32", 1e-5)
  end)

  it("gives the gradient of one projection, however its parts are cut and used", function()
    local options = { is_causal = true }
    for _, order in ipairs({ { 1, 2, 3 }, { 3, 2, 1 }, { 1, 3, 2 }, { 1, 1, 1 }, { 1, 2, 2 } }) do
      for _, count in ipairs({ 3, 4 }) do
        local function block(form)
          return function(packed)
            local parts = (packed * 1):chunk(count, -1)
            local function heads(position)
              return parts[order[position]]:view(2, 9, 2, -1):transpose(2, 3)
            end
            local result = form(heads(1), heads(2), heads(3), options)
            return order[3] == 2 and result * heads(1) or result
          end
        end
        local inputs = { random(2, 9, 24) }
        local expected = layers.result_and_gradients(block(plain), inputs)
        tensors.assert_close(layers.result_and_gradients(block(attention), inputs, "float32"), expected, 1e-4)
      end
    end
  end)

  it("gives zeros without keys, and nothing for an empty batch", function()
    tensors.assert_close(attention(random(2, 3), random(0, 3), random(0, 1)), { { 0 }, { 0 } })
    assert.same({ 0, 2, 3, 5 }, attention(random(0, 2, 3, 4), random(0, 2, 6, 4), random(0, 2, 6, 5)).shape)
  end)

  it("names what does not fit", function()
    local x = random(4, 2, 3)
    tensors.assert_raises(function()
      attention(x, random(2, 2, 3), random(2, 2, 3))
    end, "enable_gqa")
    tensors.assert_raises(function()
      attention(x, x, random(4, 5, 3))
    end, "the same length")
    tensors.assert_raises(function()
      attention(x, x, x, random(3, 3))
    end, "attn_mask {3, 3}", "{4, 2, 2}")
  end)
end)
