--- What is checked of one case of the catalogue.
local catalogue = require("spec.ops.table.catalogue")
local ddp = require("ddp")
local inputs = require("spec.ops.table.inputs")
local tablex = require("pl.tablex")
local tensors = require("spec.support.tensors")

local checks = {}

local PYTORCH = {}
for line in io.lines("spec/ops/table/pytorch.txt") do
  local key, digest = line:match("^(%S+ %d+ %d+):%s*(.*)$")
  PYTORCH[key or ""] = digest
end

--- The tensors, numbers and booleans in nested lists.
local function flatten(value, found)
  found = found or {}
  if type(value) == "table" then
    for _, item in ipairs(value) do
      flatten(item, found)
    end
  else
    found[#found + 1] = value
  end
  return found
end

--- The same as in make_fixture.py, with the numbers of each result in a list of their own.
local function digest(results)
  local words = {}
  for _, result in ipairs(results) do
    if ddp.is_tensor(result) then
      words[#words + 1] = ("%s[%s]"):format(result.dtype, table.concat(result.shape, ","))
      local elements, sums = flatten(result:to_dense():double():tolist()), { 0, 0 }
      for position, element in ipairs(elements) do
        sums = { sums[1] + element * math.cos(position * 0.7), sums[2] + element * math.cos(position * 2.3) }
      end
      words[#words + 1] = elements[1] and (math.abs(sums[1]) < math.huge and sums or elements)
    else
      words[#words + 1] = type(result) == "number" and result or tostring(result)
    end
  end
  return words
end

local function without_dtypes(words)
  for position, word in ipairs(words) do
    words[position] = type(word) == "string" and word:gsub("^%w+%[", "[") or word
  end
  return words
end

local function pytorch_digest(key)
  local words = {}
  for word in assert(PYTORCH[key], "pytorch.txt lacks this case; run make_fixture.py"):gmatch("%S+") do
    local number, last = tonumber(word), words[#words]
    if number and type(last) == "table" then
      last[#last + 1] = number
    else
      words[#words + 1] = number and type(last) == "string" and last:find("]$") and { number } or number or word
    end
  end
  return words
end

--- Layouts: each gives the same values, through operators that carry gradients, and may be changed in place.
local function fresh(x)
  return x:clone()
end

local function gapped(x)
  return ddp.stack({ ddp.ones_like(x), x }, -1):select(-1, 2)
end

local function transposed(x)
  return x:dim() < 2 and gapped(x) or x:transpose(1, -1):contiguous():clone():transpose(1, -1)
end

--- Returns a function that runs the case, and the leaves that it depends on.
local function prepare(name, case, variant)
  local made, leaves, layout = {}, {}, variant.layout or fresh
  inputs.realise(case, variant.size or 3, function(kind, shape, elements)
    made[#made + 1] = inputs.tensor(kind, shape, elements, variant.dtype or "float64", variant.device)
    leaves[#leaves + 1] = kind == "real" and made[#made]:requires_grad_() or nil
  end)
  return function()
    local count = 0
    local given = inputs.realise(case, variant.size or 3, function()
      count = count + 1
      return made[count].is_sparse and made[count] or layout(made[count])
    end)
    return flatten({ catalogue.find(name)(unpack(given)) })
  end,
    leaves
end

--- The gradients of a sum that is not linear in any result, so that they have gradients in turn.
local function gradients(results, leaves, create_graph)
  local total = nil
  for _, result in ipairs(results) do
    if ddp.is_tensor(result) and result.requires_grad then
      local weights = ddp.arange(result:numel(), { dtype = result.dtype, device = result.device }):cos()
      local part = (result + weights:reshape(result.shape)):square():sum()
      total = total and total + part or part
    end
  end
  local options = { allow_unused = true, retain_graph = true, create_graph = create_graph }
  local found = total and { ddp.autograd.grad(total, leaves, options) } or {}
  for position, leaf in ipairs(leaves) do
    found[position] = found[position] or ddp.zeros_like(leaf)
  end
  return found
end

--- The results, their gradients without and with a graph, and second derivatives.
local function outcome(name, case, variant)
  local run, leaves = prepare(name, case, variant)
  local before = ddp.cuda.stats().downloads
  local found = { results = run() }
  found.gradients = gradients(found.results, leaves, false)
  if not variant.first_order then
    found.recorded = gradients(found.results, leaves, true)
    found.second = gradients(found.recorded, leaves, false)
  end
  assert(case.reads or ddp.cuda.stats().downloads == before, "it read from the GPU")
  return found
end

local function dense(values)
  return tablex.imap(function(value)
    return ddp.is_tensor(value) and value:to_dense():double() or value
  end, values)
end

--- Inputs are near 1, so a tensor far below the tolerance is a zero with rounding, as the gradient of a constant is.
local function assert_close(actual, expected, tolerance)
  tensors.assert_close(actual, expected, tolerance, { zero = tolerance / 100 })
end

local function assert_same_outcome(actual, expected, tolerance, what)
  for part, values in pairs(actual) do
    local agrees, message = pcall(assert_close, dense(values), dense(expected[part]), tolerance)
    assert(agrees, ("%s, the %s differ: %s"):format(what, part, message))
  end
end

--- Whole numbers give float32 results, even where all real inputs are float64.
local function tolerance_for(found)
  return ddp.is_tensor(found.results[1]) and found.results[1].dtype == "float32" and 1e-5 or 1e-9
end

local function assert_like_pytorch(name, case, key, size)
  local expected = pytorch_digest(key)
  if expected[1] == "raises" then
    local run = prepare(name, case, { size = size })
    assert(not pcall(run), "PyTorch refuses " .. key)
    return nil
  end
  local single = outcome(name, case, { size = size, dtype = "float32", first_order = true })
  assert_close(digest(single.results), expected, 5e-5)
  local double = outcome(name, case, { size = size })
  assert_close(without_dtypes(digest(double.results)), without_dtypes(expected), tolerance_for(double))
  assert_same_outcome(single, double, 5e-4, "in float32")
  return double
end

--- Whether the case has a variant with N = 0.
function checks.has_empty_variant(name, number)
  return PYTORCH[("%s %d 0"):format(name, number)] ~= nil
end

function checks.case(name, number)
  local case = catalogue.cases[name][number]
  if type(case) == "function" then
    return case()
  end
  if checks.has_empty_variant(name, number) then
    assert_like_pytorch(name, case, ("%s %d 0"):format(name, number), 0)
  end
  local expected = assert_like_pytorch(name, case, ("%s %d 3"):format(name, number), 3)
  if not expected then
    return
  end
  assert_same_outcome({ gradients = expected.recorded }, expected, 1e-9, "under create_graph")
  for _, layout in ipairs(case.row_major and {} or { gapped, transposed }) do
    local found = outcome(name, case, { layout = layout, dtype = "float32", first_order = true })
    assert_same_outcome(found, expected, 5e-4, "on non-contiguous inputs")
  end
  -- A GPU is held to the CPU, and the CPU to finite differences.
  if tensors.device ~= "cpu" then
    local on_cpu = outcome(name, case, { device = "cpu" })
    return assert_same_outcome(expected, on_cpu, tolerance_for(expected), "against the CPU")
  end
  local run, leaves = prepare(name, case, {})
  if leaves[1] and not case.flat then
    ddp.testing.gradcheck(run, leaves, { second_order = true, atol = 1e-6, rtol = 1e-5 })
  end
end

return checks
