-- Attention by batched products on blocks of queries. The emulator's two multiprocessors get there at these sizes;
-- a real GPU does so for the wide heads.
if require("spec.support").device == "cpu" then
  return
end

local assert_like_cpu = require("spec.cuda.like_cpu")
local ddp = require("ddp")
local process = require("spec.support.process")

local attend = ddp.nn.functional.scaled_dot_product_attention

local IS_EMULATED = os.getenv("DDP_CUDA_MODULE") ~= nil
local WIDE = 132

local function launches_of(action)
  local before = ddp.cuda.stats().launches
  action()
  return ddp.cuda.stats().launches - before
end

--- float64 would draw other dropout factors.
local function check(dtype, query, key, value_width, options, make_mask)
  local value = { key[1], key[2], key[3], value_width }
  assert_like_cpu(dtype, { query, key, value }, function(q, k, v)
    options.attn_mask = make_mask and make_mask():to(q.device)
    local output
    local launches = launches_of(function()
      output = attend(q, k, v, options)
    end)
    assert.is_true(launches >= 3 or q.device == "cpu" or not IS_EMULATED)
    return output
  end, { reference = "float32", tolerance = dtype == "float16" and 4e-3 or nil })
end

describe("attention in blocks", function()
  it("drops the CPU's weights, under a causal mask and with shared keys", function()
    check(
      "bfloat16",
      { 2, 4, 150, 24 },
      { 2, 2, 150, 24 },
      20,
      { is_causal = true, enable_gqa = true, dropout_p = 0.3 }
    )
    check(
      "float32",
      { 2, 3, 135, WIDE },
      { 2, 1, 135, WIDE },
      5,
      { is_causal = true, enable_gqa = true, dropout_p = 0.5 }
    )
  end)

  it("is causal with more keys than queries, and with fewer", function()
    check("float32", { 1, 2, 5, WIDE }, { 1, 2, 21, WIDE }, 8, { is_causal = true })
    check("float32", { 1, 2, 129, WIDE }, { 1, 2, 7, WIDE }, 8, { is_causal = true })
    check("float32", { 1, 1, 1, 3 }, { 1, 1, 2, 3 }, WIDE, {})
  end)

  it("takes masks, also those that hide all keys or add huge numbers", function()
    check("float16", { 2, 2, 70, 64 }, { 2, 2, 131, 64 }, 64, { scale = 0.2 }, function()
      local mask = ddp.rand({ 2, 1, 70, 131 }, { device = "cpu" }):gt(0.3)
      mask[2][1][9]:fill_(false)
      return mask
    end)
    check("float32", { 2, 2, 9, WIDE }, { 2, 2, 11, WIDE }, 8, { dropout_p = 0.2 }, function()
      local mask = ddp.randn({ 2, 11, 9 }, { device = "cpu" }):transpose(2, 3)
      mask[1][2]:fill_(-1e9)
      mask[2][3]:fill_(-math.huge)
      return mask
    end)
  end)

  it("cuts many heads, and rows with many keys, into several blocks", function()
    check("bfloat16", { 3, 1, 300, 8 }, { 3, 1, 300, 8 }, 8, { dropout_p = 0.1 })
    check("float16", { 1, 1, 64, 8 }, { 1, 1, 4201, 8 }, 8, {})
  end)

  it("reads heads that were cut from one projection, aligned or not", function()
    for _, width in ipairs({ 136, 131 }) do
      assert_like_cpu("bfloat16", { { 2, 10, 3, 2, width } }, function(projection)
        local heads = projection:permute(3, 1, 4, 2, 5)
        return attend(heads[1], heads[2], heads[3], { is_causal = true })
      end)
    end
  end)

  if IS_EMULATED then
    it("runs in float32 only while TF32 is allowed, and never for small problems", function()
      local large, small = ddp.ones({ 1, 1, 182, 64 }), ddp.ones({ 1, 1, 64, 64 }, { dtype = "bfloat16" })
      local function launches(x)
        return launches_of(function()
          attend(x, x, x)
        end)
      end
      assert.are.same({ 1, 1 }, { launches(large), launches(small) })
      ddp.cuda.allow_tf32(true)
      local with_tf32 = launches(large)
      ddp.cuda.allow_tf32(false)
      assert.are.equal(3, with_tf32)
    end)

    it("holds a part of the scores at a time, and multiplies no keys far beyond the causal mask", function()
      process.assert_succeeded(process.run_code([[
        local ddp, length = require("ddp"), 1024
        local attend = ddp.nn.functional.scaled_dot_product_attention
        local x = ddp.ones({ 1, 1, length, 8 }, { dtype = "bfloat16" })
        attend(x, x, x)
        assert(ddp.memory_stats("cuda").peak_allocated_bytes < 3 * length ^ 2)
        local value = x:clone()
        value[1][1][length]:fill_(0 / 0)
        assert(attend(x, x, value, { is_causal = true }):narrow(3, 1, length * 7 / 8):isfinite():all():item())
      ]]))
    end)
  end
end)
