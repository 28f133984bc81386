-- Scans, ranks, searches and reducing scatters at sizes where their kernels change method, against plain Lua.
local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local INFINITY = math.huge

local function doubles(list)
  return ddp.tensor(list, { dtype = "float64" })
end

local function gradient(fn, list)
  local x = doubles(list):requires_grad_()
  return ddp.autograd.grad(fn(x):sum(), x):tolist()
end

before_each(function()
  ddp.manual_seed(1)
end)

describe("a scan", function()
  -- Longer than two of a GPU's segments.
  local LENGTH = 8300

  it("runs along a long dimension, and its gradient back", function()
    local x = (1 + ddp.randn(LENGTH, { dtype = "float64" }) / 64):requires_grad_()
    local values, sum, product, exponentials, best = x:tolist(), 0, 1, 0, 1
    local expected = { {}, {}, {}, {} }
    for i, value in ipairs(values) do
      sum, product, exponentials = sum + value, product * value, exponentials + math.exp(value)
      best = value >= values[best] and i or best
      expected[1][i], expected[2][i], expected[3][i], expected[4][i] = sum, product, math.log(exponentials), best
    end
    local found = { x:cumsum(1), x:cumprod(1), x:logcumsumexp(1), (select(2, x:cummax(1))) }
    for i = 1, 4 do
      tensors.assert_close(found[i]:tolist(), expected[i], 1e-10)
    end
    local later, of_products = 0, {}
    for i = LENGTH, 1, -1 do
      later = later + expected[2][i]
      of_products[i] = later / values[i]
    end
    tensors.assert_close(ddp.autograd.grad(found[2]:sum(), x):tolist(), of_products, 1e-10)
  end)

  it("gives the whole gradient of logcumsumexp to an input that outweighs the later ones", function()
    local x = ddp.tensor({ 1e4, 1, -3 }):requires_grad_()
    local total = x:logcumsumexp(1):dot(ddp.tensor({ 0.3, 0.5, 0.9 }))
    tensors.assert_close(ddp.autograd.grad(total, x):tolist(), { 1.7, 0, 0 }, 1e-6)
  end)

  it("gives columns what it gives rows", function()
    local x = ddp.randn(5, 1100)
    for _, name in ipairs({ "cumsum", "cumprod", "logcumsumexp", "cummin" }) do
      tensors.assert_close((x[name](x, 1)), x[name](x:t():contiguous(), 2):t(), 1e-6)
    end
  end)
end)

describe("a rank", function()
  it("is that of a stable sort, whatever the length, the spread of values and the ranks wanted", function()
    for _, length in ipairs(tensors.device == "cpu" and { 9, 64, 65, 700, 5000 } or { 65, 1100 }) do
      local normal = ddp.randn(length)
      for _, x in ipairs({ normal, normal:double(), (normal * 3):long(), (normal * 1e18):long(), normal:gt(1) * 1 }) do
        local values, order = x:tolist(), ddp.arange(length):long():tolist()
        table.sort(order, function(a, b)
          return values[a] < values[b] or (values[a] == values[b] and a < b)
        end)
        assert.same(order, x:argsort():tolist())
        for _, k in ipairs({ 1, 7, math.ceil(length / 3), length }) do
          assert.equal(order[k], select(2, x:kthvalue(k)):item())
          assert.same({ unpack(order, 1, k) }, select(2, x:topk(k, { largest = false })):tolist())
        end
      end
    end
  end)

  it("shares the gradient of a median among equal values", function()
    assert.same({ 0, 0.5, 0.5, 0 }, gradient(ddp.median, { 5, 2, 2, 1 }))
  end)
end)

describe("searchsorted", function()
  it("counts the entries before each value", function()
    local sorted, values = ddp.randint(1, 40, { 300 }):sort(), ddp.randint(0, 41, { 1500, 1 })
    assert.same((sorted:lt(values):sum(2, true) + 1):tolist(), ddp.searchsorted(sorted, values):tolist())
    assert.same((sorted:le(values):sum(2, true) + 1):tolist(), ddp.bucketize(values, sorted, { right = true }):tolist())
  end)

  it("takes a sorter", function()
    local list = ddp.tensor({ 30, 10, 20 })
    assert.equal(3, ddp.searchsorted(list, 25, { sorter = list:argsort() }):item())
  end)
end)

describe("a reducing scatter", function()
  it("reduces long runs of one index", function()
    local index, source = ddp.randint(1, 3, { 400 }), 1 + ddp.randn(400, { dtype = "float64" }) / 8
    for _, reduce in ipairs({ "sum", "prod", "mean", "amax", "amin" }) do
      local expected = { 0, 0, 0, 7 }
      for position = 1, 3 do
        expected[position] = ddp[reduce](source[index:eq(position)]):item()
      end
      local found = doubles({ 7, 7, 7, 7 }):scatter_reduce(1, index, source, reduce, { include_self = false })
      tensors.assert_close(found:tolist(), expected, 1e-12)
    end
  end)

  it("shares the gradient among the winners, and gives none to an input that is left out", function()
    local function highest(x)
      local index = ddp.tensor({ 1, 1, 1 }):long()
      return x:narrow(1, 1, 1):scatter_reduce(1, index, x:narrow(1, 2, 3), "amax", { include_self = false })
    end
    assert.same({ 0, 0.5, 0, 0.5 }, gradient(highest, { 2, 2, 1, 2 }))
  end)
end)

describe("a scatter in place", function()
  it("writes through a view, counts as a change, and takes no copy", function()
    local cache, row = ddp.zeros(2, 4096, 16), ddp.tensor({ 3 }):long()
    local product = cache[{ 2, 1 }] * ddp.ones(16):requires_grad_()
    collectgarbage()
    ddp.set_memory_limit(ddp.memory_stats(tensors.device).allocated_bytes + 2 ^ 15, tensors.device)
    local fits, problem = pcall(function()
      cache[2]:index_copy_(1, row, ddp.ones(1, 16)):index_add_(1, row, 2):index_fill_(1, -row, 1)
    end)
    ddp.set_memory_limit(2 ^ 50, tensors.device)
    assert(fits, problem)
    assert.same({ 3, 1, 64 }, { cache[{ 2, 3, 1 }]:item(), cache[{ 2, -3, 1 }]:item(), cache:sum():item() })
    assert.error_matches(function()
      product:sum():backward()
    end, "in place")
  end)

  it("reads a source that overlaps the input before it writes", function()
    local x = ddp.tensor({ 1, 2, 3 })
    assert.same({ 3, 1, 2 }, x:scatter_(1, ddp.tensor({ 2, 3, 1 }):long(), x):tolist())
  end)
end)

describe("a masked reduction", function()
  it("is that of the elements that are kept, whatever the others hold", function()
    local x = doubles({ { 1, INFINITY, 2, 6 }, { 4, 0 / 0, 8, 9 } }):requires_grad_()
    local mask = ddp.tensor({ true, false, true, true })
    for _, name in ipairs({ "sum", "mean", "var", "std" }) do
      local found, expected = ddp.masked[name](x, 2, { mask = mask }), ddp[name](x[{ {}, mask }], 2)
      tensors.assert_close(found, expected, 1e-12)
      tensors.assert_close(ddp.autograd.grad(found:sum(), x), ddp.autograd.grad(expected:sum(), x), 1e-12)
    end
    tensors.assert_close(
      ddp.masked.var(x, 2, { mask = mask, unbiased = false, keepdim = true }),
      { { 14 / 3 }, { 14 / 3 } }
    )
  end)
end)

describe("bad input", function()
  it("is named", function()
    local x = ddp.ones(3)
    for pattern, call in pairs({
      ["bins count from 1"] = { ddp.bincount, ddp.tensor({ 0, 1 }):long() },
      ["8 dimensions one by one"] = { ddp.where, ddp.ones(1, 1, 1, 1, 1, 1, 1, 1) },
      ["k is 4"] = { ddp.kthvalue, x, 4 },
      ["q must be from 0 to 1"] = { ddp.quantile, x, 50 },
      [x.device == "cpu" and "source has only 2" or "more elements than source has"] = {
        ddp.masked_scatter,
        x,
        x:bool(),
        ddp.ones(2),
      },
      ["cannot divide the range"] = { ddp.histc, x * INFINITY },
      ["must be one list"] = { ddp.searchsorted, ddp.ones(2, 3), x },
    }) do
      assert.error_matches(function()
        call[1](unpack(call, 2))
        ddp.cuda.synchronize()
      end, pattern)
    end
  end)
end)
