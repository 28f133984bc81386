local ddp = require("ddp")
local process = require("spec.support.process")
local wrapping = require("ddp.nn.wrapping")

local nn = ddp.nn

local Cell = nn.Module:extend("Cell")
function Cell:embed(x)
  self.state = x
  return x + 1
end
function Cell:forward(x)
  return 2 * self:embed(x), "extra"
end
function Cell:reset_state(value)
  self.state = value
end

local function log_calls(module)
  local log = {}
  return log, module:register_forward_pre_hook(function(_, _, method)
    log[#log + 1] = method
  end)
end

describe("forward hooks", function()
  it("run for each way in from outside, and for nothing else", function()
    local cell = Cell()
    local log, handle = log_calls(cell)
    cell(1)
    cell:forward(1)
    cell:embed(1)
    cell:reset_state()
    cell:eval():parameters()
    handle:remove()
    cell(1)
    assert.same({ "forward", "forward", "embed" }, log)
  end)

  it("see methods that are defined later, on a class or on one module", function()
    local Late = Cell:extend("Late")
    local cell = Late()
    local log = log_calls(cell)
    function Late:embed(x)
      return Cell.embed(self, x) * 10
    end
    cell.twice = function(module, x)
      return module:embed(module:embed(x))
    end
    cell.activation = nn.functional.relu
    cell.halve = function(x)
      return x / 2
    end
    assert.same({ 20, 210, 2 }, { cell:embed(1), cell:twice(1), cell.halve(4) })
    assert.same({ "embed", "twice" }, log)
    assert.equal(nn.functional.relu, cell.activation)
  end)

  it("may replace arguments and results, in the order they were added", function()
    local cell = Cell()
    cell:register_forward_pre_hook(function(_, args)
      return { args[1] * 10 }
    end)
    cell:register_forward_pre_hook(function(_, args)
      return args[1] + 1
    end)
    cell:register_forward_hook(function(module, args, output, method)
      assert.same({ true, { 11 }, "forward" }, { module == cell, args, method })
      return -output
    end)
    assert.same({ -24, "extra" }, { cell(1) })
  end)

  it("do not run for calls made by init", function()
    local Eager = Cell:extend("Eager")
    function Eager:init()
      self.log = log_calls(self)
      self:embed(1)
    end
    assert.same({}, Eager().log)
  end)

  it("run again after an error, which passes through unchanged", function()
    local cell, problem = Cell(), {}
    local log = log_calls(cell)
    function cell.fail()
      error(problem)
    end
    assert.equal(problem, select(2, pcall(cell.fail, cell)))
    cell(1)
    assert.same({ "fail", "forward" }, log)
  end)

  it("keep the traceback of an uncaught error", function()
    local result = process.run_code([[
      local net = require("ddp").nn.Module()
      local function inner() error("broken", 0) end
      function net:forward() inner() end
      net:register_forward_hook(print)
      net()]])
    process.assert_failed(result, "broken", "job.lua:2:", "job.lua:3:", "job.lua:5:")
  end)
end)

describe("reset methods", function()
  it("reach every submodule that has them, and run the hooks above", function()
    local first, second, other = Cell(), Cell(), Cell()
    local model, log = nn.Sequential(first, nn.Sequential(nn.ReLU(), second)), {}
    model:register_reset_hook(function(module, method)
      log[#log + 1] = ("%s %s %d"):format(module == first and "first" or "second", method, module.state)
    end)
    model:reset_state(5)
    second:reset_state(6)
    other:reset_state(7)
    assert.same({ "first reset_state 5", "second reset_state 5", "second reset_state 6" }, log)
    assert.is_nil(model.reset_count)
  end)

  it("count once when an override calls its parent's", function()
    local Child, count = Cell:extend("Child"), 0
    function Child:reset_state()
      Cell.reset_state(self, 1)
    end
    local child = Child()
    child:register_reset_hook(function()
      count = count + 1
    end)
    child:reset_state()
    assert.equal(1, count)
  end)
end)

describe("a wrapper", function()
  it("surrounds calls from outside the model, and hears of new members", function()
    local model, log = nn.Sequential(Cell()), {}
    wrapping.attach(model, {
      enter = function(proceed, module, x)
        log[#log + 1] = module.class_name
        return proceed(module, x * 10)
      end,
      members_changed = function(record)
        log[#log + 1] = "changed " .. record.class.class_name
      end,
      reset_begins = function()
        log[#log + 1] = "begins"
      end,
      reset_ends = function()
        log[#log + 1] = "ends"
      end,
    })
    assert.same({ 22, 11 }, { model(1), model[1]:embed(1) })
    assert.has_error(function()
      model[1]:embed("text")
    end)
    model:append(Cell())
    model[2].scale = nn.Parameter(ddp.ones(1))
    model[2]:reset_state(1)
    local removed = model:pop()
    assert.same({ 10, 2 }, { removed.state, removed:embed(1) })
    local changes = { "changed Sequential", "changed Cell", "Cell", "begins", "ends", "changed Sequential" }
    assert.same({ "Sequential", "Cell", "Cell", unpack(changes) }, log)
  end)
end)

describe("a call without hooks", function()
  it("is compiled, and allocates nothing", function()
    local code = [[
      local nn = require("ddp").nn
      local Add = nn.Module:extend("Add")
      function Add:forward(x) return x + 1 end
      local Net = nn.Module:extend("Net")
      function Net:init() self.first, self.rest = Add(), nn.Sequential(Add(), Add()) end
      function Net:forward(x) return self.rest(self.first(x)) end
      local net = Net()
      local function run(x) for _ = 1, 20000 do x = net(x) end return x end
      run(0)
      collectgarbage("stop")
      local interpreted, kilobytes = 0, collectgarbage("count")
      -- Count hooks fire only in the interpreter.
      debug.sethook(function() interpreted = interpreted + 100 end, "", 100)
      local sum = run(0)
      debug.sethook()
      print(sum, interpreted < 20000, collectgarbage("count") - kilobytes < 20)
    ]]
    assert.equal("60000\ttrue\ttrue\n", process.assert_succeeded(process.run_code(code)))
  end)
end)
