-- The table's cases at a large size: their peak memory, and their sums in 16 bits.
local ddp = require("ddp")
local inputs = require("spec.ops.table.inputs")
local large = require("spec.ops.table.large")
local tensors = require("spec.support.tensors")

local N, Real = inputs.N, inputs.Real

local NO_LIMIT = 2 ^ 50
local ON_CPU = tensors.device == "cpu"

-- Some scratch memory is for each thread.
local threads = ddp.get_num_threads()
setup(function()
  ddp.set_num_threads(1)
end)
teardown(function()
  ddp.set_num_threads(threads)
end)

describe("an operator's peak memory", function()
  -- Its results and temporaries, against its inputs and results. Backward gets as much again, for the gradients.
  local MULTIPLE = 6
  -- These are formulas of many matrix products.
  local MULTIPLES = { matrix_exp = 16, linalg_matrix_exp = 16, pinverse = 10, linalg_pinv = 10 }
  local ELEMENTS = ON_CPU and 2 ^ 16 or 2 ^ 12
  -- Blocks that stay in the cache, whatever the size.
  local FIXED_BYTES = 2 ^ 17

  -- 16-bit reals count as the float32 that they are computed in.
  local BYTES = { bool = 1, uint8 = 1, int32 = 4, int64 = 8, float16 = 4, bfloat16 = 4, float32 = 4, float64 = 8 }

  local function bytes_of(list, least)
    local bytes = 0
    for _, tensor in ipairs(list) do
      if tensor.is_sparse then
        bytes = bytes + bytes_of({ tensor:_indices(), tensor:_values() }, least)
      else
        bytes = bytes + tensor:numel() * math.max(BYTES[tensor.dtype], least)
      end
    end
    return bytes
  end

  --- Garbage would give the action more room, so the caller collects first, and keeps what the action returns.
  local function within(bytes, action)
    ddp.set_memory_limit(ddp.memory_stats(tensors.device).allocated_bytes + bytes, tensors.device)
    local succeeded, result = pcall(action)
    ddp.set_memory_limit(NO_LIMIT, tensors.device)
    return succeeded, result
  end

  --- Runs the case once for the size of its results, and prepares it again. Nil if it refuses the dtype.
  local function trial_of(name, case, size, dtype)
    local function convert(x)
      return (dtype == "uint8" and x:abs() * 9 or x):to(dtype)
    end
    local is_defined, results = pcall((large.prepare(name, case, size, convert)))
    if not is_defined then
      assert(dtype == "uint8" or large.refuses_16_bits(results), results)
      return nil
    end
    local run, given, leaves = large.prepare(name, case, size, convert)
    -- Integers that give reals are converted first.
    local least = results[1] and results[1]:is_floating_point() and 4 or 1
    local allowed = (MULTIPLES[name] or MULTIPLE) * (bytes_of(given, least) + bytes_of(results, 1)) + FIXED_BYTES
    return { dtype = dtype, run = run, leaves = leaves, allowed = allowed }
  end

  local function it_is_bounded(title, name, case, size)
    it("is a small multiple of its inputs and results in " .. title, function()
      local trials = {}
      for _, dtype in ipairs(ON_CPU and { "float32", "bfloat16", "uint8" } or { "float32" }) do
        trials[#trials + 1] = trial_of(name, case, size, dtype)
      end
      collectgarbage()
      for _, trial in ipairs(trials) do
        local fits
        fits, trial.results = within(trial.allowed, trial.run)
        assert(fits, ("in %s: %s"):format(trial.dtype, trial.results))
        fits, trial.gradients = within(trial.allowed, function()
          return trial.leaves[1] and large.gradients(trial.results, trial.leaves, ddp.ones_like)
        end)
        assert(fits, ("in %s, backward: %s"):format(trial.dtype, trial.gradients))
      end
    end)
  end

  large.each_case(ELEMENTS, function(name, number, case, size)
    it_is_bounded(("case %d of %s"):format(number, name), name, case, size)
  end)

  -- In the table N is mostly the batch. Here the dimension that is worked on is the long one.
  for number, call in ipairs({
    { "flip", Real(N), 1 },
    { "roll", Real(N), 5 },
    { "tril", Real(1, N), 7 },
    { "sort", Real(N) },
    { "topk", Real(N), 5 },
    { "cumsum", Real(N), 1 },
    { "kthvalue", Real(N), 1000 },
    { "pad", Real(1, 1, N), { 3, 3 }, "reflect" },
    { "interpolate", Real(1, 1, N), { scale_factor = 1.5 } },
    { "interpolate", Real(1, 1, N), { scale_factor = 1.5, mode = "linear" } },
    { "conv1d", Real(1, 1, N), Real(1, 1, 33) },
  }) do
    if ON_CPU then
      it_is_bounded(("long call %d, of %s"):format(number, call[1]), call[1], { unpack(call, 2) }, 8 * ELEMENTS)
    end
  end

  it("is a small multiple of its inputs and results in multinomial", function()
    local weights = ddp.rand(ELEMENTS)
    collectgarbage()
    assert(within(8 * 4 * ELEMENTS + (ON_CPU and 0 or 24 * ELEMENTS), function()
      weights:multinomial(5)
    end))
    collectgarbage()
    assert(within(4 * 8 * ELEMENTS, function()
      weights:narrow(1, 1, 1000):multinomial(ELEMENTS, true)
    end))
  end)

  it("is a small multiple of its input in unique of bytes", function()
    local x = ddp.tensor({ 255, 0, 7, 0 }, "uint8"):tile(ELEMENTS)
    collectgarbage()
    assert(within(MULTIPLE * #x + 2 ^ 20, function()
      local values, counts = x:unique({ return_counts = true })
      assert.same({ "uint8", { 0, 7, 255 } }, { values.dtype, values:tolist() })
      assert.same({ 2 * ELEMENTS, ELEMENTS, ELEMENTS }, counts:tolist())
    end))
    assert.same({ { false, true }, {} }, { x:bool():unique():tolist(), x:narrow(1, 1, 0):unique():tolist() })
  end)

  it("is about the result's size for x[mask], tril and flip of bytes", function()
    local side = ON_CPU and 4096 or 256
    local x = ddp.ones(side, side, { dtype = "uint8" })
    local mask = x:bool()
    for _, action in ipairs({
      function()
        return x[mask]
      end,
      function()
        x[mask] = 1
      end,
      function()
        return x:tril()
      end,
      function()
        return x:flip(2)
      end,
      function()
        return x:flatten():flip(1)
      end,
    }) do
      collectgarbage()
      assert(within(side * side * 9 / 8 + 2 ^ 20, action))
    end
  end)
end)

describe("a 16-bit sum", function()
  -- The gradient of log_softmax takes exp of the rounded result, which is about -10, and so magnifies that rounding.
  local ROUNDINGS = { usual = 4, log_softmax = 16 }
  local EPSILON = { bfloat16 = 2 ^ -8, float16 = 2 ^ -11 }
  -- A sum in 16 bits stops growing after 256 or 2,048 equal terms. The scale keeps float16 in range.
  local ELEMENTS, SCALE = ON_CPU and 2 ^ 14 or 2 ^ 12, 2 ^ -4

  --- The results, and their gradients, from positive inputs that `dtype` holds exactly.
  local function outcome(name, case, size, dtype, computed_in)
    local run, _, leaves = large.prepare(name, case, size, function(x)
      return x:abs():to(dtype):to(computed_in)
    end)
    local results = run()
    local gradients = large.gradients(results, leaves, function(result)
      return ddp.full_like(result, SCALE)
    end)
    return large.tensors_in(gradients, results)
  end

  large.each_case(ELEMENTS, function(name, number, case, size)
    it(("keeps float32's accuracy in case %d of %s"):format(number, name), function()
      for _, dtype in ipairs(ON_CPU and { "bfloat16", "float16" } or { "bfloat16" }) do
        local is_defined, actual = pcall(outcome, name, case, size, dtype, dtype)
        assert(is_defined or large.refuses_16_bits(actual), actual)
        for position, expected in ipairs(is_defined and outcome(name, case, size, dtype, "float32") or {}) do
          if actual[position].dtype == dtype and expected.dtype == "float32" and expected:numel() > 0 then
            local found, wanted = actual[position]:to_dense():float(), expected:to_dense():to(dtype):float()
            local is_finite = wanted:isfinite()
            local distance = ddp.where(is_finite, found - wanted, 0):abs():max():item()
            local largest = math.max(ddp.where(is_finite, wanted, 0):abs():max():item(), SCALE)
            local message = ("in %s, tensor %d is off by %g of %g"):format(dtype, position, distance, largest)
            assert(distance <= (ROUNDINGS[name] or ROUNDINGS.usual) * EPSILON[dtype] * largest, message)
          end
        end
      end
    end)
  end)

  it("reaches 1000 ones through every way of indexing", function()
    for _, dtype in ipairs({ "bfloat16", "float16" }) do
      -- A table that is smaller than the source, and one that is larger.
      for _, rows in ipairs({ 2, 3000 }) do
        local ids, ones = ddp.full({ 1000 }, 2, { dtype = "int64" }), ddp.ones(1000, 3, { dtype = dtype })
        local columns = ids:unsqueeze(2):expand(1000, 3)
        local x = ddp.zeros(rows, 3, { dtype = dtype })
        local sums = { x:index_add(1, ids, ones), x:scatter_add(1, columns:contiguous(), ones) }
        x:requires_grad_()
        for _, read in ipairs({
          x:gather(1, columns),
          x:index_select(1, ids),
          x[ids],
          ddp.nn.functional.embedding(ids, x),
        }) do
          sums[#sums + 1] = ddp.autograd.grad(read:sum(), x)
        end
        for _, sum in ipairs(sums) do
          assert.same({ { 1000, 1000, 1000 }, 3000 }, { sum[2]:tolist(), sum:float():sum():item() })
        end
      end
    end
  end)

  it("is rounded once where an index repeats a few times", function()
    local x, ids = ddp.full({ 2 }, 256, { dtype = "bfloat16" }), ddp.tensor({ 1, 2, 1, 1, 2, 1 }):long()
    assert.same({ 260, 258 }, x:index_add(1, ids, 1):tolist())
  end)
end)
