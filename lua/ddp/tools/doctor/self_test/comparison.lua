--- Runs one check in one precision on the CPU and on a GPU, and compares the results and all gradients.
local autograd = require("ddp.autograd")
local cuda = require("ddp.cuda")
local ddp = require("ddp")
local difference = require("ddp.tools.doctor.self_test.difference")
local dist = require("ddp.dist")

local comparison = {}

---@class ddp.doctor.CheckOptions
---@field precisions string? keys of PRECISIONS, with spaces between; by default the four dtypes
---@field gradients boolean? false to compare the results alone
---@field slack number? multiplies the tolerance, for errors that grow through many steps; 0 demands equality
---@field draws boolean? it draws random numbers, which are others in float64, so the CPU does not widen float32
---@field fused boolean? the GPU repeats it until its programs must have been compiled

---@class ddp.doctor.Check: ddp.doctor.CheckOptions
---@field name string
---@field inputs ddp.doctor.Input[]
---@field compute fun(...: any): ... from the inputs to one or more tensors

---@alias ddp.doctor.Add fun(name: string, inputs: function[], compute: function, options: ddp.doctor.CheckOptions?)

---@class ddp.doctor.Precision
---@field dtype string of the GPU's inputs
---@field reference string of the CPU's, which is wider where it can be
---@field tolerance number
---@field rounded string? what the values of both are rounded to, if not to `dtype`
---@field autocast boolean?
---@field tf32 boolean?

--- The narrow tolerances are 16 times the error of one rounding. The wide ones leave room for any order of summation.
---@type table<string, ddp.doctor.Precision>
local PRECISIONS = {
  float64 = { dtype = "float64", reference = "float64", tolerance = 1e-10 },
  float32 = { dtype = "float32", reference = "float64", tolerance = 5e-5 },
  tf32 = { dtype = "float32", reference = "float32", tolerance = 2 ^ -6, tf32 = true }, -- It may truncate.
  float16 = { dtype = "float16", reference = "float32", tolerance = 2 ^ -7 },
  bfloat16 = { dtype = "bfloat16", reference = "float32", tolerance = 2 ^ -4 },
  autocast = { dtype = "float32", reference = "float32", tolerance = 2 ^ -4, rounded = "bfloat16", autocast = true },
}

local DTYPES = "float32 float64 bfloat16 float16"

--- A fused program is interpreted twice, unless DDP_COMPILE_AFTER says otherwise.
local RUNS_TO_COMPILE = 3

--- For checks of matrix multiplication and what is built on it.
comparison.ALL_PRECISIONS = DTYPES .. " tf32 autocast"

---@param check ddp.doctor.Check
---@return fun(): string
function comparison.precisions_of(check)
  return (check.precisions or DTYPES):gmatch("%S+")
end

---@alias ddp.doctor.Named { name: string, tensor: ddp.Tensor? }

--- Draws the arguments. The second result lists those that get a gradient.
---@param check ddp.doctor.Check
---@param convert fun(value: any): any
---@param device string
---@return any[]
---@return ddp.doctor.Named[]
local function draw_arguments(check, convert, device)
  local arguments, leaves = {}, {}
  for position, draw in ipairs(check.inputs) do
    local value = draw() ---@type any
    if not ddp.is_tensor(value) then
      value = convert(value):to(device)
      for name, parameter in value:named_parameters() do
        leaves[#leaves + 1] = { name = name, tensor = parameter }
      end
    elseif value:is_floating_point() then
      value = convert(value):to(device):requires_grad_(check.gradients ~= false)
      leaves[#leaves + 1] = { name = "input " .. position, tensor = value }
    else
      value = value:to(device)
    end
    arguments[position] = value
  end
  return arguments, leaves
end

--- The results and gradients, still on the device. Each rank has inputs of its own, which are the same in every run.
---@param check ddp.doctor.Check
---@param precision ddp.doctor.Precision
---@param device string
---@return ddp.doctor.Named[]
local function evaluate(check, precision, device)
  local is_reference = device == "cpu"
  local dtype = precision.dtype
  if is_reference and not (check.draws and dtype == "float32") then
    dtype = precision.reference
  end
  local function convert(value)
    return value:to(precision.rounded or precision.dtype):to(dtype)
  end
  ddp.manual_seed(1 + dist.rank())
  local arguments, leaves = draw_arguments(check, convert, device)
  ddp.manual_seed(0)
  cuda.allow_tf32(precision.tf32 or false)
  local results =
    { ddp.autocast(precision.autocast and not is_reference and "bfloat16" or false, check.compute, unpack(arguments)) }
  assert(results[1], "the check has no result")

  local named, roots, gradients = {}, {}, {}
  local generator = ddp.Generator()
  generator:manual_seed(1000 + dist.rank())
  for position, result in ipairs(results) do
    named[position] = { name = "result " .. position, tensor = result }
    if result.requires_grad and check.gradients ~= false then
      local gradient = convert(ddp.randn(result.shape, { device = "cpu", generator = generator }))
      roots[#roots + 1], gradients[#gradients + 1] = result, gradient:to(result.dtype):to(device)
    end
  end
  if roots[1] then
    autograd.backward(roots, gradients)
    for _, leaf in ipairs(leaves) do
      named[#named + 1] = { name = "the gradient of " .. leaf.name, tensor = leaf.tensor.grad }
    end
  end
  return named
end

---@param actual ddp.doctor.Named?
---@param expected ddp.doctor.Named
---@param tolerance number
---@return string?
local function difference_of(actual, expected, tolerance)
  local on_gpu, on_cpu = actual and actual.tensor, expected.tensor
  if not (on_gpu and on_cpu) then
    return (on_gpu or on_cpu) and "only one device gives it" or nil
  elseif on_gpu.device == "cpu" then
    return "it is not on the GPU"
  end
  return difference(on_gpu:detach():cpu(), on_cpu:detach(), tolerance)
end

--- Returns what differs first, or nil. Whatever differs, it makes all of the check's collectives.
---@param check ddp.doctor.Check
---@param precision_name string
---@param device string
---@return string?
function comparison.run(check, precision_name, device)
  local precision, found = PRECISIONS[precision_name], nil
  local expected = evaluate(check, precision, "cpu")
  for run = 1, check.fused and RUNS_TO_COMPILE or 1 do
    local interpreted = cuda.stats().interpreted_launches
    local actual = evaluate(check, precision, device)
    cuda.synchronize()
    for position, wanted in ipairs(expected) do
      local text = not found and difference_of(actual[position], wanted, precision.tolerance * (check.slack or 1))
      if text then
        found = ("%s%s: %s"):format(wanted.name, check.fused and " in run " .. run or "", text)
      end
    end
    if
      run == RUNS_TO_COMPILE
      and cuda.stats().interpreted_launches > interpreted
      and (os.getenv("DDP_COMPILE_AFTER") or "") == ""
    then
      found = found or "NVRTC did not compile it"
    end
  end
  return found
end

return comparison
