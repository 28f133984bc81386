-- Every other spec trusts these helpers to fail when they should.
local ddp = require("ddp")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")

describe("assert_close", function()
  it("accepts what is within the tolerance, in any mix of tensors and tables", function()
    tensors.assert_close(ddp.tensor({ { 1, 2000 } }), { { 1.0009, 2001 } }, 1e-3)
    tensors.assert_close({ 1e-20, 0, -1e-20 }, { 1e-20, 1e-26, -1e-20 })
    tensors.assert_close({ loss = 0 / 0, top = math.huge }, { loss = 0 / 0, top = math.huge })
  end)

  for name, case in pairs({
    ["another value"] = { { { 1, 2 } }, { { 1, 2.001 } }, "the value[1][2] is 2, expected 2.00" },
    ["zero for a small gradient"] = { ddp.zeros(2), { 1e-9, -1e-9 }, "is 0, expected" },
    ["a small number for zero"] = { 1e-30, 0, "expected 0 within 0" },
    ["an error beside a huge element"] = { { 1e30, 1, 2.5 }, { 1e30, 1, 2 }, "[3] is 2.5" },
    ["an error in the smaller of two numbers"] = { { 1e30, 2.5 }, { 1e30, 2 }, "[2] is 2.5" },
    ["an error in a small tensor beside others"] = {
      { ddp.ones(3), ddp.zeros(1) },
      { { 1, 1, 1 }, { 1e-9 } },
      "[2][1]",
    },
    ["NaN for a number"] = { 0 / 0, 1, "nan, expected 1" },
    ["a number for NaN"] = { 1, 0 / 0, "is 1, expected" },
    ["a number for infinity"] = { 1e300, math.huge, "expected inf" },
    ["another length"] = { { 1, 2 }, { 1 }, "has 2 elements, expected 1" },
    ["another shape"] = { ddp.zeros(0, 2), ddp.zeros(0, 3), "shape {0, 2}, expected {0, 3}" },
    ["a missing field"] = { {}, { loss = 1 }, "[loss] is nil" },
    ["an extra field"] = { { loss = 1 }, {}, "[loss] was not expected" },
    ["two missing values"] = { nil, nil, "is nil" },
  }) do
    it("refuses " .. name, function()
      tensors.assert_raises(function()
        tensors.assert_close(case[1], case[2])
      end, case[3])
    end)
  end

  it("applies an absolute tolerance only to tensors that are zero", function()
    local options = { zero = 1e-12 }
    tensors.assert_close({ bias = { 1e-13, 0 } }, { bias = { 0, -1e-17 } }, 1e-9, options)
    tensors.assert_raises(function()
      tensors.assert_close({ 1e-11, 0 }, { 0, 0 }, 1e-9, options)
    end, "within 1e-12")
    tensors.assert_raises(function()
      tensors.assert_close({ 1e-10, 1e-13 }, { 1e-10, 0 }, 1e-9, options)
    end, "[2] is 1")
  end)
end)

describe("assert_close_to_largest", function()
  it("measures errors by the largest expected element, and refuses NaN and other shapes", function()
    local expected = ddp.tensor({ 1e-6, 1e-9 })
    tensors.assert_close_to_largest(ddp.tensor({ 1e-6, 0 }), expected, 1e-2)
    for _, values in ipairs({ { 0, 0 }, { 1e-6, 0 / 0 }, { { 1e-6, 1e-9 } } }) do
      tensors.assert_raises(function()
        tensors.assert_close_to_largest(ddp.tensor(values), expected, 1e-2)
      end, "the value")
    end
  end)
end)

describe("assert_raises", function()
  local function raise_elsewhere()
    error("wrong size")
  end

  it("refuses no error, another text, and another line", function()
    assert.error_matches(function()
      tensors.assert_raises(function() end)
    end, "none was raised")
    assert.error_matches(function()
      tensors.assert_raises(raise_elsewhere, "wrong size", "dtype")
    end, 'expected "dtype"')
    assert.error_matches(function()
      tensors.assert_raises(function()
        raise_elsewhere()
      end)
    end, "at the caller's line")
  end)
end)

describe("the runner", function()
  local function run(spec, env)
    return process.with_folder({ ["a_spec.lua"] = spec }, function(folder)
      return process.run({ "spec/support/runner.lua", folder .. "/a_spec.lua" }, { device = "cpu", env = env }).stdout
    end)
  end

  it("fails a skip under DDP_TEST_NO_SKIPS, unless the spec does not apply", function()
    local spec = [[
      it("a", function() pending("there is no model") end)
      it("b", function() pending("not applicable: there is one core") end)
      pending("c")
    ]]
    assert.matches("0 passed, 0 failed, 3 skipped\n$", run(spec, { DDP_TEST_NO_SKIPS = false }))
    assert.matches("there is no model.*0 passed, 2 failed, 1 skipped\n$", run(spec, { DDP_TEST_NO_SKIPS = 1 }))
  end)

  it("records the operators that ran, here and on ranks", function()
    process.with_folder({}, function(folder)
      local env = { DDP_TEST_OPERATOR_LOG = folder }
      local spec = [[it("a", function()
        require("ddp").ones(1):cos()
        require("spec.support.ranks").run(1, function(ddp) ddp.ones(1):sin() end, { device = "cpu" })
      end)]]
      assert.matches("1 passed", run(spec, env))
      local coverage = process.run({ "spec/support/runner.lua", "spec/ops/table/coverage.lua" }, { env = env })
      local missing = require("pl.Set")(require("pl.utils").split(coverage.stdout:match("no spec runs (.-)\n"), ", "))
      assert.same({ tanh = true }, { sin = missing.sin, cos = missing.cos, tanh = missing.tanh })
    end)
  end)
end)

describe("a child job", function()
  it("is ended at its time limit, which counts as neither success nor failure", function()
    local result = process.run_code("require('system').sleep(30)", { timeout = 0.2 })
    assert.is_true(result.timed_out)
    assert.has_error(function()
      process.assert_succeeded(result)
    end)
    assert.has_error(function()
      process.assert_failed(result)
    end)
  end)
end)
