--- Transfers, conversions between dtypes, and copies between layouts.
local ddp = require("ddp")
local functional = require("ddp.nn").functional
local inputs = require("ddp.tools.doctor.self_test.inputs")

local normal = inputs.normal

---@param add ddp.doctor.Add
return function(add)
  local function itself(x)
    return x
  end
  add("a small transfer", { normal({ 7 }) }, itself, { gradients = false, slack = 0 })
  add(
    "a transfer in several pieces",
    { normal({ 2 ^ 19 + 77 }) },
    itself,
    { gradients = false, slack = 0, precisions = "float64" }
  )
  add("conversions", { inputs.uniform({ 203 }, 0, 100) }, function(x)
    local whole = x:long()
    return x:half(),
      x:bfloat16(),
      x:float(),
      x:double(),
      whole,
      x:int(),
      x:byte(),
      whole:bool(),
      whole:half(),
      whole:int()
  end, { gradients = false, slack = 0 })
  add("transposing", { normal({ 2, 45, 70 }) }, function(x)
    return x:transpose(2, 3):contiguous()
  end, { slack = 0 })
  add("views, cat and pad", { normal({ 3, 5, 7 }), normal({ 3, 2, 7 }) }, function(x, y)
    local joined = ddp.cat({ x, y }, 2)
    return joined:permute(3, 1, 2):flip(1, 3):narrow(2, 2, 2):clone(),
      functional.pad(x, { 2, 3 }, "reflect"),
      joined:tril()
  end)
  add("creation", { normal({ 1 }) }, function(x)
    local like = { dtype = x.dtype, device = x.device }
    return ddp.arange(-3, 300, 0.75, like),
      ddp.eye(9, 7, like),
      x:new_full({ 301 }, 2.5),
      ddp.arange(999, { device = x.device })
  end, { gradients = false })
  add("the error of a bad index", { normal({ 5 }), inputs.indices({ 3 }, 5) }, function(x, indices)
    local succeeded, message = pcall(function()
      x:index_select(1, indices + 5):cpu()
    end)
    assert(not succeeded and tostring(message):find("index_select", 1, true), "an index out of range was not reported")
    return x:index_select(1, indices)
  end, { precisions = "float32" })
end
