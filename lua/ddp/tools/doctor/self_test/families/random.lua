--- A seed gives the CPU's random numbers.
local ddp = require("ddp")
local distributions = require("ddp.distributions")
local functional = require("ddp.nn").functional
local inputs = require("ddp.tools.doctor.self_test.inputs")

---@param add ddp.doctor.Add
---@param multiprocessors integer
return function(add, multiprocessors)
  local shape = { 1000 * multiprocessors + 3 }
  add("uniform and normal", { inputs.normal(shape) }, function(x)
    return ddp.rand_like(x), ddp.randn_like(x), ddp.empty_like(x):exponential_()
  end, { draws = true, precisions = "float32 float64" })
  add("normal in 16 bits", { inputs.normal(shape) }, ddp.randn_like, { draws = true, precisions = "bfloat16 float16" })
  add("integers", { inputs.indices(shape, 9) }, function(x)
    return ddp.randint_like(x, -5, 100000), ddp.randperm(300, { device = x.device })
  end, { precisions = "float32" })
  add("gamma and Poisson", { inputs.uniform({ 99 }, 0.5, 20) }, function(x)
    return distributions.Gamma(x, 1):rsample(), x:detach():poisson()
  end, { precisions = "float32 float64", draws = true, slack = 10 })
  add("dropout", { inputs.normal(shape) }, function(x)
    return functional.dropout(x, 0.3)
  end, { draws = true })
end
