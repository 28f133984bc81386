local difference = require("ddp.tools.doctor.self_test.difference")
local ddp = require("ddp")
local process = require("spec.support.process")
local report = require("ddp.tools.doctor.self_test.report")
local support = require("spec.support")

local function self_test(words, env)
  return process.run_command(
    { support.executable, "--threads", "1", "--doctor", unpack(words) },
    { env = env, timeout = 600 }
  )
end

describe("the self-test's comparison", function()
  local function differs(actual, expected, dtype)
    local options = { device = "cpu", dtype = dtype }
    return difference(ddp.tensor(actual, options), ddp.tensor(expected, options), 0.01)
  end

  it("allows rounding, also beside zero, and the same values that are not finite", function()
    assert.is_nil(differs({ 1.001, 0.001, 0 / 0, -math.huge }, { 1, 0, 0 / 0, -math.huge }))
  end)

  it("finds one wrong element, a small error in all, and a wrong shape", function()
    assert.are.equal("1 of 3 elements differ; element 2 is 2.5, not 2", differs({ 1, 2.5, 3 }, { 1, 2, 3 }))
    assert.matches("off by 0.005 of their size", differs({ 1.005, 2.01 }, { 1, 2 }))
    assert.matches("its shape is {1, 2}, not {2}", differs({ { 1, 2 } }, { 1, 2 }), 1, true)
    assert.matches("is 1001, not 1000", differs({ 1001 }, { 1000 }, "int64"))
  end)

  it("is not blinded by values that are not finite", function()
    local huge = math.huge
    for _, pair in ipairs({ { 0 / 0, 1 }, { 1, 0 / 0 }, { huge, 1 }, { 1, huge }, { -huge, huge } }) do
      assert.matches("element 2 ", differs({ 1, pair[1] }, { 1, pair[2] }))
    end
    assert.matches("element 1 ", differs({ 2, math.huge }, { 1, math.huge }))
  end)
end)

describe("ddp-lua --doctor --self-test", function()
  it("fails without a GPU, and says why without the folders of a path", function()
    local result = self_test({ "--self-test" }, { DDP_CUDA_MODULE = "/home/alice/absent.so" })
    assert.are.equal(1, result.code)
    assert.matches("none: the CUDA module cannot be loaded %(.../absent.so.*\nFAILED: ", result.stdout)
    assert.is_nil(result.stdout:find("alice"))
    assert.are.equal("", result.stderr)
    assert.are.equal("a/b: .../c.lua:3: no", report.detail("a/b: /users/bob/c.lua:3:\n  no"))
    local host = require("pl.utils").readfile("/proc/sys/kernel/hostname"):match("%S+")
    assert.are.equal("on node HOST exited", report.detail("on node " .. host .. " exited"))
  end)

  it("refuses a family that it does not have", function()
    for _, list in ipairs({ "matmul,atention", ",", "", "a')" }) do
      local result = self_test({ "--self-test=" .. list })
      process.assert_failed(result, "--self-test", "matmul")
      assert.are.equal(2, result.code)
    end
  end)
end)

if support.device == "cpu" then
  return
end

-- Each is small, or shows only at some sizes or in one dtype. `fails` is the start of the line that must report it.
local PLANTS = {
  tail = {
    entry = "Backend.map",
    when = "map->formula == FORMULA_mul && array_numel(map->output) > 60000",
    after = "spoil(map->output, 1.01, true);",
    fails = { "pointwise", "vectors and a tail (float32): result 1: 1 of 65539 elements differ; element 65539" },
  },
  unstable = {
    entry = "Backend.search",
    before = "passes_equals = false;",
    fails = { "indexing", "searching (float32): result 2" },
  },
  scaled = {
    entry = "MatmulKernels.multiply",
    when = "output->dtype == DTYPE_BFLOAT16 && left->shape[2] == 257",
    after = "spoil(output, 1.03, false);",
    fails = { "matmul", "linear, odd sizes (bfloat16): result 1: the elements are off by 0.03" },
  },
  bias = {
    entry = "ConvolutionKernels.weight_gradient",
    when = "convolution->bias",
    after = "spoil(convolution->bias, 1.001, true);",
    fails = { "convolution", "3x3 (float32): the gradient of input 3: 1 of" },
  },
  single = {
    entry = "NormKernels.forward",
    when = "output->dtype == DTYPE_FLOAT64",
    after = "spoil(output, 1 + 1e-8, false);",
    fails = { "norms", "group norm (float64)" },
  },
  states = {
    entry = "RecurrentKernels.backward",
    when = "output->dtype == DTYPE_BFLOAT16 && gradients->first.cell",
    after = "spoil(gradients->first.cell, 0.5, false);",
    fails = { "recurrent", "LSTM, two layers in both directions (autocast): the gradient of input 4" },
  },
  decay = {
    entry = "OptimizerKernels.step",
    before = "OptimizerSettings *wrong = memcpy(malloc(sizeof *wrong), settings, sizeof *wrong);"
      .. "wrong->decouples_decay = false; settings = wrong;",
    fails = { "optimizers", "AdamW (float32): result 1" },
  },
  raises = {
    entry = "Backend.random",
    when = "distribution == RANDOM_INTEGER",
    before = 'real_host->fail(DDP_ERROR, "no integers today");',
    fails = { "random", "integers (float32): raised: " },
  },
  minimum = {
    entry = "CollectiveKernels.exchange",
    when = "exchange->kind == EXCHANGE_MIN",
    before = "Exchange wrong = *exchange; wrong.kind = EXCHANGE_MAX;"
      .. "return real_CollectiveKernels->exchange(comm, &wrong);",
    fails = { "collectives", "all_reduce and reduce_scatter, min (float32) on " },
  },
  program = {
    entry = "FusionKernels.run",
    when = "program->ndim == 1 && program->shape[0] % 2048 == 3",
    before = "static Program cut; cut = *program; cut.shape[0]--; program = &cut;",
    fails = { "fusion", "a gate, with a tail (float32): result 1 in run 1: 1 of" },
  },
  crash = { entry = "Backend.sort", before = "abort();" },
  hang = { entry = "Backend.reduce", before = "for (;;) pause();" },
  sticky = {
    entry = "Backend.map",
    before = "static bool is_broken; is_broken |= map->formula == FORMULA_erf;"
      .. 'if (is_broken) real_host->fail(DDP_ERROR, "an illegal memory access");',
  },
  one_rank = {
    entry = "ReplicaKernels.copy",
    when = 'strcmp(getenv("PMIX_RANK"), "1") == 0',
    before = 'static int calls; if (calls++ == 0) real_host->fail(DDP_ERROR, "not on this rank");',
  },
}

describe("ddp-lua --doctor --self-test on a GPU", function()
  local folder, module

  setup(function()
    folder = process.make_folder({})
    module = require("spec.cuda.wrapped_module").build(folder, PLANTS)
  end)

  teardown(function()
    require("pl.dir").rmtree(folder)
  end)

  local function run(words, plants, transport)
    return self_test(words, {
      DDP_CUDA_MODULE = module,
      DDP_GPU_TRANSPORT = transport or "nccl",
      WRAPPER_LOG = folder .. (plants and "/unread" or "/entries"),
      WRAPPER_PLANTS = plants or "",
      LSAN_OPTIONS = "detect_leaks=0",
    })
  end

  it("passes, and reaches every entry of the back end's table and every formula", function()
    local output = process.assert_succeeded(run({ "--self-test" }))
    for _, file in ipairs(require("pl.dir").getfiles("lua/ddp/tools/doctor/self_test/families")) do
      assert.matches("\n  " .. file:match("(%w+)%.lua") .. " +ok +[1-9]", output)
    end
    assert.matches("NCCL, between 2 ranks\n.*Passed in", output)
    output = process.assert_succeeded(run({ "-n", "3", "--self-test=memory,collectives,training" }, nil, "host"))
    assert.matches("ranks +3, on 1 host.*memory +ok.*collectives +ok.*training +ok.*Passed in", output)

    local entries, unreached = { has = {}, ran = {} }, {}
    for line in io.lines(folder .. "/entries") do
      entries[line:sub(1, 3)][line:sub(5)] = true
    end
    entries.has["formula normalize"] = entries.has["FusionKernels.scale_and_offset"] -- Only that leads to it.
    for entry in pairs(entries.has) do
      unreached[#unreached + 1] = not entries.ran[entry] and entry or nil
    end
    assert.is_true(entries.has["Backend.map"] and entries.has["LinalgKernels.svd"])
    assert.are.equal("", table.concat(unreached, ", "), "give these a check in lua/ddp/tools/doctor/self_test")
  end)

  it("finds each wrong kernel, and goes on to the other checks", function()
    local active, families = {}, { "reductions" }
    for name, plant in pairs(PLANTS) do
      if plant.fails then
        active[#active + 1], families[#families + 1] = name, plant.fails[1]
      end
    end
    local result = run({ "--self-test=" .. table.concat(families, ",") }, table.concat(active, " "))
    assert.are.equal(1, result.code)
    for _, name in ipairs(active) do
      local family, line = unpack(PLANTS[name].fails)
      assert.matches("\n  " .. family .. " +FAILED", result.stdout)
      assert.matches("\n    " .. line, result.stdout, 1, true)
    end
    assert.matches("reductions +ok.*\nFAILED in", result.stdout)
  end)

  it("has fused programs compiled, and says if there is no NVRTC", function()
    local env = { DDP_COMPILE_AFTER = false, DDP_KERNEL_CACHE = folder .. "/kernels" }
    assert.matches("fusion +ok", process.assert_succeeded(self_test({ "--self-test=fusion" }, env)))
    assert.is_true(#require("pl.dir").getallfiles(env.DDP_KERNEL_CACHE) >= 4)
    env.DDP_NVRTC = "absent"
    assert.matches("note +operators run one by one", process.assert_succeeded(self_test({ "--self-test=fusion" }, env)))
  end)

  it("goes on after an error on one rank", function()
    local result = run({ "--self-test=training" }, "one_rank")
    assert.are.equal(1, result.code)
    assert.matches("training +FAILED  1 of .*shard = false %(float32%) on all ranks: raised: ", result.stdout)
  end)

  it("says which families it could not run on a GPU that takes no more work", function()
    local result = run({ "--self-test=pointwise,matmul,training" }, "sticky")
    assert.are.equal(1, result.code)
    assert.matches("pointwise +FAILED  1 of .*matmul +not run: .* since erf %(float32%)", result.stdout)
  end)

  it("names the check that crashes or hangs", function()
    for _, ranks in ipairs({ {}, { "-n", "2" } }) do
      local crashed = run({ "--self-test=memory,indexing", unpack(ranks) }, "crash")
      process.assert_failed(crashed, "SIGABRT", "the self-test ended in indexing: sorting short rows (float32)")
      assert.matches("memory +ok", crashed.stdout)
    end
    local hung = run({ "--timeout", "3", "--self-test=reductions" }, "hang")
    process.assert_failed(hung, "ended in reductions: sums of short rows (float32), which had not finished after 3 s")
  end)
end)
