-- Every other spec trusts these helpers to fail when they should.
local ddp = require("ddp")
local process = require("spec.support.process")
local tensors = require("spec.support.tensors")

describe("assert_close", function()
  it("accepts what is within the tolerance, in any mix of tensors and tables", function()
    tensors.assert_close(ddp.tensor({ { 1, 2000 } }), { { 1.0009, 2001 } }, 1e-3)
    tensors.assert_close({ loss = 0 / 0, top = math.huge }, { loss = 0 / 0, top = math.huge })
  end)

  for name, case in pairs({
    ["another value"] = { { { 1, 2 } }, { { 1, 2.001 } }, "the value[1][2] is 2, expected 2.00" },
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
