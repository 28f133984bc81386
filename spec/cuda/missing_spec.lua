-- What a script meets where no GPU can be used. It needs none, so it runs on every device.
local process = require("spec.support.process")
local support = require("spec.support")

local SCRIPT = [[
local ddp = require("ddp")
assert(not ddp.cuda.is_available() and ddp.cuda.device_count() == 0 and ddp.dist.device() == "cpu")
ddp.cuda.synchronize()
print(select(2, pcall(function() ddp.ones({ 2 }):cuda() end)))
assert(ddp.ones({ 2 }):sum():item() == 2)
]]

local function message_with(env)
  return process.with_folder({ ["job.lua"] = SCRIPT }, function(folder)
    local message =
      process.assert_succeeded(process.run_command({ support.executable, folder .. "/job.lua" }, { env = env }))
    assert.matches('job.lua:4: cuda: cuda:0 is not available, because .*, or use "cpu"', message)
    return message
  end)
end

describe("without a GPU", function()
  it("says what the machine lacks", function()
    local message = message_with({ DDP_CUDA_MODULE = "", CUDA_VISIBLE_DEVICES = "" })
    assert.truthy(message:find("driver") or message:find("no libddp-cuda.so", 1, true), message)
  end)

  it("names a module that cannot be loaded", function()
    assert.matches("cannot be loaded %(absent/module.so", message_with({ DDP_CUDA_MODULE = "absent/module.so" }))
  end)

  it("refuses a library that is not this build's module", function()
    assert.matches("libm.so.6 is not the CUDA module", message_with({ DDP_CUDA_MODULE = "libm.so.6" }))
  end)

  it("has nothing to wait for, and TF32 is off", function()
    local cuda = require("ddp").cuda
    assert.has_no_error(cuda.synchronize)
    assert.is_false(cuda.allow_tf32())
  end)

  if not require("ddp").cuda.is_available() then
    it("has counted nothing, and has left out no further GPUs", function()
      assert.are.equal(0, require("ddp").cuda.stats().slow_matmuls)
      assert.is_nil(require("ddp.internal.operators").why_no_more_gpus())
    end)
  end

  if support.device ~= "cpu" then
    it("points to CUDA_VISIBLE_DEVICES when the driver shows no GPU", function()
      assert.matches("shows no GPU.*CUDA_VISIBLE_DEVICES", message_with({ CUDA_VISIBLE_DEVICES = "" }))
    end)
  end
end)
