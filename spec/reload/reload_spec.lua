local ddp = require("ddp")
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")
local utils = require("pl.utils")

local nn = ddp.nn

local NET = [[
local ddp = require("ddp")
local Net = ddp.nn.Module:extend("Net")
function Net:init() self.weight = ddp.nn.Parameter(ddp.tensor(2)) end
local factor = %d
function Net:forward(x) return x * self.weight * factor end
%s
]]

local function net(factor, rest)
  return NET:format(factor, rest or "return Net")
end

local function value_of(model)
  return model(ddp.tensor(1)):item()
end

--- Runs `action` with a function that writes a file on package.path, and gives its path.
local function with_files(action)
  local path = package.path
  process.with_folder({}, function(folder)
    package.path = folder .. "/?.lua;" .. path
    action(function(name, text)
      assert(utils.writefile(("%s/%s.lua"):format(folder, name), text))
      return ("%s/%s.lua"):format(folder, name)
    end)
  end)
  package.path = path
end

describe("redefining a method", function()
  it("changes a wrapped model through its hooks, from a base class, the class or the instance", function()
    local Base = nn.Module:extend("Base")
    local Net = Base:extend("Net")
    local model, seen = nn.DDP(Net()), {}
    model:register_forward_hook(function(_, _, output, method)
      seen[#seen + 1] = method .. output
    end)
    for position, holder in ipairs({ Base, Net, model }) do
      holder.forward = function()
        return position
      end
      model()
    end
    model.forward, Net.forward = nil, nil
    function Net.extra()
      return 2
    end
    model()
    model:extra()
    assert.same({ "forward1", "forward2", "forward3", "forward1", "extra2" }, seen)
  end)

  it("at the prompt, starts a class afresh when its extend line is typed again, but not from a function", function()
    local session = [[
local Net = nn.Module:extend("Net")
function Net:init() self.weight = nn.Parameter(ddp.tensor(2)) end
function Net:old() end
local model = Net()
local Net = nn.Module:extend("Net")
function Net:forward() return self.weight:item() * 21 end
print("result", model(), model.old, model:is_a(Net))
function make() local made = nn.Module:extend("Net") return made end
first = make()
print("made", first == make(), first == Net)
]]
    local output = process.assert_succeeded(process.run({ "-i" }, { stdin = session }))
    assert.matches("result\t42\tnil\ttrue", output)
    assert.matches("made\tfalse\tfalse", output)
  end)
end)

describe("ddp.reload", function()
  it("updates instances and subclasses, drops removed methods, and spares other files' classes", function()
    with_files(function(write)
      write("reloaded_net", net(1, "function Net:old() end return Net"))
      local Net, other = require("reloaded_net"), dofile(write("other_net", net(5)))()
      local model, child = nn.DDP(Net()), Net:extend("Child")()
      model.weight:detach():fill_(3)
      write("reloaded_net", net(10, "function Net:new() return factor end return Net"))
      assert.equal(Net, ddp.reload("reloaded_net"))
      assert.same({ 30, 20, 10, 10 }, { value_of(model), value_of(child), value_of(other), model:new() })
      assert.is_nil(model.old)
    end)
  end)

  it("reaches the classes of every dofile, by any spelling of the path, and follows a new parent", function()
    with_files(function(write)
      local path = write("done_net", net(1))
      local first, second = dofile(path)(), dofile(path)()
      write("done_net", (net(4):gsub("nn.Module", "nn.Identity")))
      ddp.reload((path:gsub("/done", "/./done")))
      assert.same({ 8, 8, true }, { value_of(first), value_of(second), first:is_a(nn.Identity) })
    end)
  end)

  it("tells apart the classes that one function makes under one name", function()
    local code = [[
      local function make(value)
        local Made = require("ddp").nn.Module:extend("Made")
        function Made.forward() return value end
        return Made
      end
      return { make(%d), make(%d) }]]
    with_files(function(write)
      local made = dofile(write("factory", code:format(1, 2)))
      local first, second = made[1](), made[2]()
      ddp.reload(write("factory", code:format(3, 4)))
      assert.same({ 3, 4 }, { first(), second() })
    end)
  end)

  it("updates the table that require gave, which the new functions then share", function()
    with_files(function(write)
      write("reloaded_table", "return { old = true }")
      local held = require("reloaded_table")
      local code = "local M = { name = ..., count = 0 } function M.add() M.count = M.count + 1 end return M"
      assert.equal(held, ddp.reload(write("reloaded_table", code)))
      held.add()
      assert.same({ name = "reloaded_table", count = 1, add = held.add }, held)
      assert.equal(held, package.loaded.reloaded_table)
    end)
  end)

  it("changes nothing if the file fails to load or to run", function()
    with_files(function(write)
      local path = write("failing_net", net(1))
      local model = dofile(path)()
      for ending, message in pairs({
        ["end"] = "failing_net.lua:6:",
        ["stray = 1 ddp.nn.Linear.stray = 1 error('on purpose')"] = "on purpose",
        [("ddp.reload(%q)"):format(path)] = "reloads itself",
      }) do
        write("failing_net", net(7, ending))
        assert.matches(message, select(2, pcall(ddp.reload, path)), 1, true)
        assert.same({ 2 }, { value_of(model), rawget(_G, "stray"), nn.Linear.stray })
      end
      ddp.reload(write("failing_net", net(3)))
      assert.equal(6, value_of(model))
    end)
  end)

  it("says what it cannot find", function()
    tensors.assert_raises(function()
      ddp.reload("no.such.module")
    end, "neither a file nor a module")
  end)

  it("reloads the script, also before a prompt, and warns once of an init that changed", function()
    local script = net(1, "if ddp.is_reloading() then return end model = Net()")
    local edit = [[
local file = io.open(arg[0]) local text = file:read("*a") file:close()
function save(from, to) local f = io.open(arg[0], "w") f:write("\n", (text:gsub(from, to))) f:close() end
save("factor = 1", "factor = 4") ddp.reload(arg[0]) print("moved", model(ddp.tensor(1)):item())
save("tensor%(2", "tensor(9") ddp.reload(arg[0]) print("kept", model(ddp.tensor(1)):item())
]]
    local result = process.run_code(script, { flags = { "-i" }, stdin = edit })
    assert.matches("moved\t8.*kept\t2", process.assert_succeeded(result))
    assert.equal(1, select(2, result.stderr:gsub("Net:init changed", "")))
  end)

  it("keeps two ranks training in step, with the optimiser's momentum", function()
    process.with_folder({}, function(folder)
      ranks.run(2, function(library, on, path, first, second)
        local dist, write = library.dist, require("pl.utils").writefile
        path = path .. dist.rank() .. ".lua"
        write(path, first)
        local model = library.nn.DDP(dofile(path)():to(dist.device()))
        local optimizer = library.optim.SGD(model:parameters(), { lr = 0.1, momentum = 0.5 })
        for _, text in ipairs({ first, second }) do
          write(path, text)
          library.reload(path)
          optimizer:zero_grad()
          model(library.tensor(on.pick(1, 3))):backward()
          optimizer:step()
        end
        -- The mean gradients are 2 and 20.
        on.assert_close(model.weight, library.tensor(2 - 0.1 * 2 - 0.1 * (0.5 * 2 + 20)), 1e-5)
      end, { values = { folder .. "/net", net(1), net(10) } })
    end)
  end)
end)
