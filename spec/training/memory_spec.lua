local process = require("spec.support.process")

local PEAK_MEGABYTES = [[
local function peak_megabytes()
  return io.open("/proc/self/status"):read("*a"):match("VmHWM:%s*(%d+)") / 1024
end
]]

local function numbers_printed_by(code)
  local output = process.assert_succeeded(process.run_code(PEAK_MEGABYTES .. code, { device = "cpu" }))
  local first, second = output:match("^(%S+)\t(%S+)\n$")
  return tonumber(first), tonumber(second)
end

describe("memory, with no call of collectgarbage,", function()
  it("peaks under 250 MB over 8 GB of 1 MB temporaries", function()
    local peak, last = numbers_printed_by([[
      local x = require("ddp").zeros(2 ^ 18)
      for _ = 1, 8192 do
        x = x + 1
      end
      print(peak_megabytes(), x:mean():item())
    ]])
    assert.near(8192, last, 0.01)
    assert.is_true(peak < 250, peak .. " MB")
  end)

  it("stays flat over 10,000 temporaries of 80 KB", function()
    local early, late = numbers_printed_by([[
      local x = require("ddp").zeros(20000)
      local function churn(count)
        for _ = 1, count do
          x = x + 1
        end
        return peak_megabytes()
      end
      print(churn(2500), churn(7500))
    ]])
    assert.is_true(late < early + 10, ("from %.0f to %.0f MB"):format(early, late))
  end)
end)
