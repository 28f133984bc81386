--- Attention's two methods: one kernel over tiles, and batched products on blocks of queries.
local functional = require("ddp.nn").functional
local inputs = require("ddp.tools.doctor.self_test.inputs")

local attend, normal = functional.scaled_dot_product_attention, inputs.normal

---@param add ddp.doctor.Add
---@param multiprocessors integer
return function(add, multiprocessors)
  local causal = { is_causal = true, enable_gqa = true, dropout_p = 0.3 }
  for _, case in ipairs({
    {
      "tiles, causal with dropout",
      { 1, 2, 70, 16 },
      { 1, 1, 70, 16 },
      causal,
      "float32 float64 bfloat16 float16 autocast",
    },
    { "tiles, heads of 64", { 1, 1, 35, 64 }, { 1, 1, 9, 64 }, {}, "float32 bfloat16" },
    { "tiles, heads of 100", { 1, 1, 9, 100 }, { 1, 1, 35, 100 }, {}, "float32 float16" },
    -- Tensor cores take over at 2^20 multiplications for each multiprocessor, and heads wider than 128 at any size.
    {
      "blocks, causal with dropout",
      { 1, 2 * math.ceil(multiprocessors / 8), 259, 64 },
      { 1, 1, 259, 64 },
      causal,
      "bfloat16 float16 tf32",
    },
    { "blocks, wide heads", { 2, 2, 9, 132 }, { 2, 1, 11, 132 }, causal, "float32 autocast" },
  }) do
    local name, query, key, settings, precisions = unpack(case --[[@as table]])
    add(name, { normal(query), normal(key), normal(key) }, function(q, k, v)
      return attend(q, k, v, settings)
    end, { precisions = precisions, draws = true, slack = 2 })
  end
  for _, width in ipairs({ 24, 136 }) do
    local query, key = normal({ 2, 2, 9, width }), normal({ 2, 2, 13, width })
    add(
      ("masks, heads of %d"):format(width),
      { query, key, key, inputs.mask({ 2, 1, 9, 13 }) },
      attend,
      { precisions = "float32 bfloat16", slack = 2 }
    )
  end
end
