--- Softmax and the losses.
local functional = require("ddp.nn").functional
local inputs = require("ddp.tools.doctor.self_test.inputs")

local indices, normal = inputs.indices, inputs.normal

---@param add ddp.doctor.Add
---@param multiprocessors integer
return function(add, multiprocessors)
  local options = { precisions = "float32 float64 bfloat16 float16 autocast" }
  for _, shape in ipairs({ { 10 * multiprocessors, 37 }, { 2, 1500 }, { 3, 9, 11 } }) do
    local classes, labels = shape[2], { shape[1], shape[3] }
    add(("softmax of %d"):format(classes), { normal(shape) }, function(x)
      return x:softmax(2)
    end, options)
    add(("log_softmax of %d"):format(classes), { normal(shape) }, function(x)
      return x:log_softmax(2)
    end, options)
    add(("cross entropy of %d"):format(classes), { normal(shape), indices(labels, classes) }, function(x, target)
      return functional.cross_entropy(x, target, { reduction = "none" })
    end, options)
  end
  add(
    "class weights, smoothing and ignored labels",
    { normal({ 40, 9 }), indices({ 40 }, 9), inputs.uniform({ 9 }, 1, 2) },
    function(x, target, weight)
      weight = weight:detach()
      return functional.cross_entropy(x, target, { weight = weight, ignore_index = 2, label_smoothing = 0.1 }),
        functional.nll_loss(x, target, { weight = weight, reduction = "none" })
    end,
    options
  )
  add(
    "linear_cross_entropy",
    { normal({ 21, 16 }), normal({ 50, 16 }, 0.25), indices({ 21 }, 50) },
    functional.linear_cross_entropy,
    options
  )
  for name in ("mse_loss huber_loss binary_cross_entropy_with_logits"):gmatch("%S+") do
    add(name, { normal({ 9, 11 }), inputs.uniform({ 9, 11 }, 0, 1) }, functional[name], options)
  end
  add("ctc_loss", { normal({ 6, 2, 5 }), indices({ 2, 2 }, 4) }, function(x, targets)
    return functional.ctc_loss(x:log_softmax(3), targets + 1, { 6, 5 }, { 2, 1 })
  end, { precisions = "float32 float64" })
end
