local ddp = require("ddp")
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")

local linalg = ddp.linalg
local DOUBLE = { dtype = "float64" }

--- A GPU reports a bad matrix when the host next reads from it.
local function assert_refuses(words, fn, ...)
  local given = { ... }
  local succeeded, message = pcall(function()
    fn(unpack(given)):sum():item()
  end)
  assert.is_false(succeeded)
  assert.truthy(message:find(words, 1, true), message)
end

local function gradcheck(fn, ...)
  local leaves = { ... }
  for _, leaf in ipairs(leaves) do
    leaf:requires_grad_()
  end
  ddp.testing.gradcheck(function()
    return fn(unpack(leaves))
  end, leaves, { second_order = true, atol = 1e-6, rtol = 1e-5 })
end

describe("einsum", function()
  it("takes its tensors spelled out or as a list", function()
    local a, b = ddp.tensor({ { 1, 2 }, { 3, 4 } }), ddp.tensor({ 5, 6 })
    assert.same({ 17, 39 }, ddp.einsum("ij,j", a, b):tolist())
    assert.same({ 17, 39 }, ddp.einsum("ij,j", { a, b }):tolist())
    assert.equal(5, ddp.einsum("ii", a):item())
  end)

  it("contracts the cheapest pair first", function()
    -- From the left, the first product would have 2^36 elements.
    local long = ddp.ones(2 ^ 18)
    assert.equal(2 ^ 36, ddp.einsum("i,j,j,i", long, long, long, long):item())
  end)

  it("says what is wrong with an equation", function()
    local x = ddp.ones(2, 3)
    for equation, words in pairs({
      ["ij,jk"] = "subscript j has size 2 in operand 2, of shape {2, 3}, but size 3 in an earlier one",
      ["ij"] = "subscripts for 1 of the 2 tensors",
      ["ij,ij,ij"] = "more than the 2 tensors",
      ["ijk,ij"] = "operand 1 has 2 dimensions, but the equation gives it 3 subscripts",
      ["ii,ij"] = "operand 1 repeats subscript i for dimensions of different sizes",
      ["ij,ij->k"] = "subscript k is in the output, but in no operand",
      ["ij,ij->ii"] = "subscript i is in the output twice",
      ["ij,ij->i->j"] = "a second arrow",
      ["......,ij"] = "operand 1 has two ellipses",
      ["i1,ij"] = "character 2 of the equation",
    }) do
      assert_refuses(words, ddp.einsum, equation, x, x)
    end
    assert_refuses("dimension 2 of a has size 3, but dimension 1 of b has 2", ddp.tensordot, x, x, 1)
  end)
end)

describe("cdist", function()
  it("equals the norms of all differences, also over several chunks, and has no gradient at a distance of 0", function()
    ddp.manual_seed(1)
    local a, b = ddp.randn(60, 50, DOUBLE), ddp.randn(50, 50, DOUBLE)
    a[1] = 1
    b[1] = 1
    local leaves, weights = { a:requires_grad_(), b:requires_grad_() }, ddp.randn(60, 50, DOUBLE)
    local function with_gradients(distances)
      return { distances:detach(), ddp.autograd.grad((distances * weights):sum(), leaves) }
    end
    for _, p in ipairs({ 0.5, 1, 2, 3 }) do
      local expected = with_gradients((a:unsqueeze(2) - b):norm(p, -1))
      tensors.assert_close(with_gradients(ddp.cdist(a, b, p)), expected, 1e-9)
    end
  end)
end)

describe("ddp.linalg", function()
  before_each(function()
    ddp.manual_seed(1)
  end)

  it("names the matrix that it cannot factor", function()
    local batch, sides = ddp.eye(2):tile(2, 3, 1, 1), ddp.ones(2, 1)
    batch[{ 2, 2, 2, 2 }] = 0
    assert_refuses("linalg_inv: matrix 5 of 6 is singular", linalg.inv, batch)
    assert_refuses("linalg_inv: the matrix is singular", linalg.inv, ddp.ones(2, 2))
    assert_refuses("matrix 5 of 6 is singular", linalg.solve, batch, sides)
    assert_refuses("matrix 5 of 6 is singular", linalg.solve_triangular, batch, sides, true)
    assert_refuses("matrix 5 of 6 is singular", linalg.matrix_power, batch, -1)
    assert_refuses("matrix 5 of 6 is not positive-definite", linalg.cholesky, batch)
    batch[{ 2, 2, 2, 2 }] = 0 / 0
    assert_refuses("matrix 5 of 6 is not positive-definite", linalg.cholesky, batch)
    for _, name in ipairs({ "eigh", "svd", "svdvals", "pinv" }) do
      assert_refuses("matrix 5 of 6 holds a NaN", linalg[name], batch)
    end
    assert_refuses("A must be float32 or float64, not bfloat16", linalg.inv, batch:bfloat16())
  end)

  it("gives a singular matrix a determinant of 0, whose gradient is the cofactors", function()
    local x = ddp.tensor({ { 1, 2 }, { 2, 4 } }, DOUBLE):requires_grad_()
    local sign, logarithm = linalg.slogdet(x)
    assert.same({ 0, -math.huge, 0 }, { sign:item(), logarithm:item(), linalg.det(x):item() })
    local cofactors = ddp.tensor({ { 4, -2 }, { -2, 1 } }, DOUBLE)
    tensors.assert_close(ddp.autograd.grad(linalg.det(x), { x }), cofactors, 1e-12)
    local slope = ddp.autograd.grad(linalg.det(x), { x }, { create_graph = true })
    local expected = ddp.tensor({ { 0, 0 }, { 0, 1 } }, DOUBLE)
    tensors.assert_close(ddp.autograd.grad(slope[{ 1, 1 }], { x }), expected, 1e-6)
  end)

  it("has both derivatives of the factors of a symmetric matrix", function()
    gradcheck(function(x)
      local symmetric = x:matmul(x.mT) + ddp.eye(3, DOUBLE)
      return linalg.cholesky(symmetric), linalg.cholesky(symmetric, true), linalg.eigvalsh(symmetric)
    end, ddp.randn(3, 3, DOUBLE))
  end)

  it("has both derivatives of least squares, also where singular values are equal or zero", function()
    gradcheck(function(a, b)
      local solution, residuals = linalg.lstsq(a, b)
      return solution, residuals
    end, ddp.eye(3, 2, DOUBLE), ddp.randn(3, DOUBLE))
    gradcheck(function(column, row)
      return linalg.pinv(column:outer(row), 1e-9)
    end, ddp.randn(3, DOUBLE), ddp.randn(2, DOUBLE))
  end)

  it("completes Q, which then has no gradient", function()
    local x = ddp.randn(2, 4, 2, DOUBLE):requires_grad_()
    local q, r = linalg.qr(x, "complete")
    tensors.assert_close({ q:matmul(r), q.mT:matmul(q) }, { x, ddp.eye(4, DOUBLE):expand(2, 4, 4) }, 1e-12)
    assert_refuses("qr has no gradient", ddp.autograd.grad, r:sum(), { x })
  end)

  it("solves batches of matrices too large for a GPU's batched routines", function()
    local x, sides = ddp.randn(2, 260, 260, DOUBLE) / 100 + ddp.eye(260, DOUBLE), ddp.randn(2, 260, 1, DOUBLE)
    local symmetric = x + x.mT
    tensors.assert_close(x:matmul(linalg.solve(x, sides)), sides, 1e-12)
    tensors.assert_close(symmetric:matmul(sides:cholesky_solve(linalg.cholesky(symmetric))), sides, 1e-12)
  end)

  it("scales each matrix of an exponential by its own norm", function()
    local angles = ddp.tensor({ 0, 1e-3, 1, 200 }, DOUBLE):view(4, 1, 1)
    local quarter_turn = ddp.tensor({ { 0, -1 }, { 1, 0 } }, DOUBLE)
    local expected = angles:cos() * ddp.eye(2, DOUBLE) + angles:sin() * quarter_turn
    tensors.assert_close(linalg.matrix_exp(angles * quarter_turn), expected, 1e-12)
  end)

  it("loads LAPACK at its first use, and starts no threads with it", function()
    local script = [[
      local ddp = require("ddp")
      local function state()
        return io.open("/proc/self/maps"):read("*a"):find("liblapack") ~= nil,
          io.open("/proc/self/status"):read("*a"):match("Threads:%s*(%d+)")
      end
      local was_loaded, threads = state()
      ddp.linalg.inv(ddp.randn(200, 200))
      local is_loaded, threads_now = state()
      print(was_loaded, is_loaded, threads == threads_now, os.getenv("OPENBLAS_NUM_THREADS"))
    ]]
    local result = process.run(
      { "--threads", "1", "--device", "cpu", "-e", script },
      { env = { OPENBLAS_NUM_THREADS = "4" } }
    )
    assert.equal("false\ttrue\ttrue\t4\n", process.assert_succeeded(result))
  end)
end)

describe("linear algebra on a split batch", function()
  it("gathers nothing, equals one process, and names a bad matrix's place in the whole on every rank", function()
    ranks.run(3, function(ddp, on_ranks) -- luacheck: ignore 431
      local dist, on_batch = ddp.dist, ddp.linalg
      local function squared(fn)
        return function(x)
          local first, second, third = fn(x)
          return first:square(), second:square(), third and third:square()
        end
      end
      local weight = ddp.eye(2, { dtype = "float64" }) + 1
      local functions = {
        squared(on_batch.eigh),
        squared(on_batch.svd),
        function(x)
          return ddp.einsum("bij,jk,bki->b", x, weight, x), ddp.einsum("bij,bjk->ik", x, x), ddp.tensordot(x, weight, 1)
        end,
        function(x)
          return ddp.cdist(x, x + 1), ddp.cdist(x:flatten(1, 2), weight, 1), weight:baddbmm(x, x), x:kron(weight)
        end,
        function(x)
          return on_batch.solve(x, weight), on_batch.solve(weight, x), on_batch.solve(weight, x:sum(3):t())
        end,
        function(x)
          return on_batch.solve_triangular(weight, x:sum(3), true, false), on_batch.lstsq(x, x:sum(3))
        end,
      }
      for name in
        ("inv det slogdet cholesky lu qr eigvalsh svdvals pinv matrix_rank matrix_exp matrix_norm cond"):gmatch("%S+")
      do
        functions[#functions + 1] = on_batch[name]
      end
      local function outcome(fn, leaf, spread)
        local results, total = { fn(spread(leaf:matmul(leaf.mT) + weight)) }, leaf:sum()
        for position, result in ipairs(results) do
          total = total + result:double():sin():sum()
          results[position] = result.split_dim and dist.cat(result:detach()) or result:detach()
        end
        return { results, ddp.autograd.grad(total, { leaf }) }
      end
      ddp.manual_seed(1)
      for _, count in ipairs({ 5, 2 }) do
        local leaf = (ddp.randn(count, 2, 2, { dtype = "float64" }) / 2):requires_grad_()
        for position, fn in ipairs(functions) do
          local before = dist.stats().gathers
          on_ranks.assert_close(outcome(fn, leaf, dist.split), outcome(fn, leaf, ddp.clone), 1e-10)
          assert(dist.stats().gathers == before, ("function %d gathered"):format(position))
        end
      end

      local batch = ddp.eye(2):tile(2, 5, 1, 1)
      batch[{ 2, 4 }] = 0
      local function solve(x)
        return on_batch.solve(x, ddp.ones(2))
      end
      for _, fn in ipairs({ on_batch.inv, on_batch.cholesky, solve }) do
        local _, message = pcall(function()
          fn(dist.split(batch, 2))
          ddp.ones(1):item()
        end)
        assert(message:find("matrix 9 of 10 is", 1, true), message)
      end
    end)
  end)
end)
