local ddp = require("ddp")
local process = require("spec.support.process")
local support = require("spec.support")
local tensors = require("spec.support.tensors")
local trace_file = require("spec.profile.trace_file")
local nn, only, matching = ddp.nn, trace_file.only, trace_file.matching

local QUIET = { rows = 0 }

local function here()
  local frame = debug.getinfo(2, "Sl")
  return frame.short_src .. ":" .. frame.currentline
end

describe("ddp.profile", function()
  local folder, path

  before_each(function()
    folder = process.make_folder({})
    path = folder .. "/trace.json"
  end)

  after_each(function()
    require("pl.dir").rmtree(folder)
  end)

  it("passes arguments and results, and computes the same gradients", function()
    local x = ddp.tensor({ 1, 2 }, { requires_grad = true })
    local results = {
      ddp.profile(QUIET, function(scale)
        (x * x * scale):sum():backward()
        return nil, "second"
      end, 3),
    }
    assert.same({ [2] = "second" }, results)
    tensors.assert_close(x.grad, { 6, 12 })
    assert.equal(support.device ~= "cpu", ddp.last_profile().uses_gpu)
  end)

  it("puts forward and backward down to the user's line, the layer and its inputs", function()
    local model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.Tanh(), nn.Linear(4, 4)))
    local optimizer, x, line = ddp.optim.SGD(model:parameters(), { lr = 0.1 }), ddp.randn(3, 4), nil
    local function step()
      local y
      y, line = model(x), here()
      y:sum():backward()
      optimizer:step()
    end
    ddp.profile({ path = path, rows = 0 }, function()
      ddp.profile_range('a "step"\n', step)
      step()
    end)
    local figures = ddp.last_profile()
    for _, layer in ipairs({ "0 Linear", "1.1 Linear" }) do
      local entry = only(figures.lines, { name = "linear", layer = layer })
      assert.same({ 2, line, "{3, 4} {4, 4} {4}" }, { entry.calls, entry.site, entry.inputs })
      assert.is_true(entry.forward > 0 and entry.backward > 0)
    end
    assert.equal("", only(figures.lines, { name = "sum" }).layer)
    assert.equal(4, only(figures.operators, { name = "linear" }).calls)

    local compute, outermost = trace_file.read(path)["rank 0"].compute, 0
    local range = only(compute, { name = 'a "step"\n' })
    assert.equal(2, #matching(compute, { name = "linear", parent = range }))
    assert.equal(1, #matching(compute, { cat = "optimizer", parent = range }))
    local gradient = matching(compute, { name = "tanh backward" })[1]
    assert.same(
      { "backward", { line = line, layer = "1.0 Tanh", inputs = "{3, 4}" } },
      { gradient.parent.name, gradient.args }
    )
    for _, slice in ipairs(compute) do
      outermost = outermost + (slice ~= range and (not slice.parent or slice.parent == range) and slice.dur or 0)
    end
    assert.near(outermost / 1e6, figures.ranks[1].compute, 1e-6)
    assert.is_true(figures.ranks[1].other > 0)
  end)

  it("counts every call when the trace is cut, and when shapes keep changing", function()
    local x = ddp.zeros(1, { device = "cpu" })
    ddp.profile({ path = path, rows = 0, max_events = 10 }, function()
      for length = 1, 20500 do
        x:expand(length):detach()
      end
    end)
    local figures, tracks, marks = ddp.last_profile(), trace_file.read(path)
    assert.equal(20500, only(figures.operators, { name = "detach" }).calls)
    assert.is_true(#figures.lines <= 20001)
    assert.equal(10, #tracks["rank 0"].compute)
    assert.same({ "the trace was cut here: 40990 more events" }, marks)
  end)

  it("follows graphs of an earlier profile, second derivatives, recompute and Lua's own gradients", function()
    local x = ddp.tensor({ 1, 2 }, { requires_grad = true })
    local earlier = ddp.profile(QUIET, ddp.exp, x)
    ddp.profile({ path = path, rows = 0 }, function()
      earlier:register_hook(function(grad)
        return grad:neg()
      end)
      earlier:sum():backward()
      ddp.autograd.grad(x:sin():sum(), { x }, { create_graph = true })[1]:sum():backward()
      ddp.autograd.recompute(ddp.tanh, x):sum():backward()
    end)
    trace_file.read(path)
    local operators = ddp.last_profile().operators
    assert.equal(0, only(operators, { name = "exp" }).calls)
    assert.equal(1, only(operators, { name = "neg" }).calls)
    assert.equal(2, only(operators, { name = "tanh" }).calls)
    assert.equal(0, #matching(operators, { name = "cos" }))
  end)

  it("is off again after an error, leaves no file, and goes on after a caught one", function()
    local layer, problem = nn.Linear(2, 2), {}
    assert.equal(problem, select(2, pcall(ddp.profile, path, ddp.profile_range, "range", error, problem)))
    assert.is_nil(io.open(path))
    assert.is_false(require("ddp.internal.call_site").for_all)
    ddp.profile({ path = path, rows = 0 }, function()
      assert.is_false((pcall(layer, ddp.ones(3))))
      ddp.zeros(1)
    end)
    local zeros = only(trace_file.read(path)["rank 0"].compute, { name = "zeros" })
    assert.same({}, { zeros.parent, zeros.args.layer })
    assert.equal(3, ddp.profile_range("outside", math.max, 2, 3))
  end)

  it("refuses bad arguments before it runs anything, and reports a full disk", function()
    local function refuses(text, ...)
      local given = { ... }
      tensors.assert_raises(function()
        ddp.profile(unpack(given, 1, 4))
      end, text)
    end
    refuses("cannot write the trace: " .. folder .. "/no/trace.json: No such file", folder .. "/no/trace.json", error)
    refuses("Is a directory", folder, error)
    refuses("a file's name, or nil", error)
    refuses("fn", path)
    refuses('no option "row"', { row = 1 }, error)
    refuses("max_events", { max_events = 0 }, error)
    refuses("already being recorded", QUIET, ddp.profile, QUIET, error)
    refuses("No space left", { path = "/dev/full", rows = 0 }, ddp.ones, 1)
  end)
end)
