local dir = require("pl.dir")
local open_terminal = require("spec.support.terminal")
local process = require("spec.support.process")

local UP, LEFT = "\27[A", "\27[D"

local FILES = {
  ["spin.lua"] = "return function() local n = 0; for i = 1, 1e15 do n = n + i"
    .. " if i == 1e4 then print('running') end end end",
  ["train.lua"] = "#!/usr/bin/env ddp-lua\nlocal model, name = require('ddp').nn.Linear(2, 3), ...\n"
    .. "error('late')\nlocal never = 1",
}

describe("the prompt on a terminal", function()
  local folder, terminal

  local function restart(words)
    terminal:close()
    terminal = open_terminal(folder, words or {})
  end

  before_each(function()
    folder = process.make_folder(FILES)
    terminal = open_terminal(folder, {})
  end)

  after_each(function()
    terminal:close()
    dir.rmtree(folder)
  end)

  it("has the library loaded, and shows results", function()
    assert.equal("function\tfunction\t0", terminal:enter("type(F.relu), type(data and optim and help), dist.rank()"))
    assert.equal(tostring(require("ddp").ones(2)), terminal:enter("ddp.ones(2)"))
    assert.equal("2", terminal:enter("_:sum():item()"))
    assert.matches("^Linear", terminal:enter("nn.Linear(2, 3)"))
    assert.equal("nil", terminal:enter("undefined"))
    assert.equal("", terminal:enter("ddp.ones(2);"))
    assert.equal('{ 1, "a", ["end"] = true, t = <cycle> }', terminal:enter("t = {1, 'a', ['end'] = true}; t.t = t; t"))
    assert.matches("50,%s+... %(99950 more%)\n}$", terminal:enter("t = {}; for i = 1, 1e5 do t[i] = i end; t"))
    assert.matches("relu", terminal:enter("help(F.relu)"))
  end)

  it("shows a summary once, and the library's objects briefly", function()
    local summary = terminal:enter("ddp.summary(nn.Linear(2, 3))")
    assert.matches("^Layer.*\nParameters: 9 [^\n]*$", summary)
    assert.equal(summary, terminal:enter("_"))
    assert.equal("TensorDataset(5 samples)", terminal:enter("data.TensorDataset(ddp.ones(5, 2))"))
    assert.equal(
      "Loader(5 samples, batch_size = 2, shuffle = false, epochs_done = 0)",
      terminal:enter("data.Loader(_, 2)")
    )
    assert.equal("progress: 0/3", terminal:enter("ddp.progress(3)"))
    terminal:enter("sgd = optim.SGD(nn.Linear(1, 1):parameters(), { lr = 0.5 })")
    assert.equal("StepLR(last_epoch = 0, lr = 0.5)", terminal:enter("optim.lr_scheduler.StepLR(sgd, 2)"))
  end)

  it("meets the habits of Python and of Lua's prompt", function()
    assert.equal("2", terminal:enter("= 1 + 1"))
    for line, hint in pairs({
      ["nn.Linear(2, 3, bias=false)"] = "keywords",
      ["import torch"] = "require",
      ["x != 1"] = "~=",
      ["x += 1"] = "x:add_",
      ["x @ y"] = "matmul",
      ["x[:, 1]"] = "slice",
      ["x[1, 2]"] = "indices",
      ["ddp.tensor([1, 2])"] = "a list",
    }) do
      assert.matches("^prompt:%d+: [^\n]*\nIn Lua, .*" .. hint, terminal:enter(line))
    end
    assert.not_matches("In Lua", terminal:enter("f('a != b', { c = 1 }))"))
    assert.equal(terminal:enter("help()"), terminal:enter("help"))
    terminal:enter("local quit = 4")
    assert.equal("4", terminal:enter("quit"))
    terminal:type("exit()\r")
    assert.equal(0, terminal:wait())
  end)

  it("does not name a layer's method after the library's variables", function()
    terminal:enter("local Bad = nn.Module:extend('Bad'); function Bad:forward() error('bad') end")
    assert.matches("prompt:1: in a function that ddp called", terminal:enter("nn.Sequential(Bad())(ddp.ones(1))"))
  end)

  it("spans lines, and quotes them in a traceback", function()
    for _, line in ipairs({ "local function grow(x)", "  return x.missing +" }) do
      terminal:type(line .. "\r")
      terminal:expect("\n>> ")
    end
    assert.equal("", terminal:enter("1 end"))
    assert.equal("3", terminal:enter("grow({ missing = 2 })"))
    local report = terminal:enter("grow({})")
    assert.matches("^prompt:3: attempt to perform arithmetic on field 'missing'", report)
    assert.matches("prompt:5: in main chunk:  grow({})", report, 1, true)
    assert.matches("^prompt:6: .* near '%)'$", terminal:enter("x = )"))
    assert.matches("^prompt:7: matmul", terminal:enter("ddp.ones(2):matmul(ddp.ones(3))"))
  end)

  it("edits UTF-8, completes names, and lists choices", function()
    assert.equal("5", terminal:enter("#'é€ü" .. "\127'"))
    assert.equal("aéb", terminal:enter("'ab'" .. LEFT .. LEFT .. "é"))
    terminal:enter("local weights = ddp.ones(3)")
    assert.equal("3", terminal:enter("weig\t:nume\t()"))
    terminal:type("nn.Conv\t")
    terminal:expect("Conv2d")
    terminal:expect("> nn.Conv")
    terminal:type("\3")
    terminal:answer()
    assert.equal("2", terminal:enter("1 + 1"))
  end)

  it("takes pastes with tabs, marked or not, and stops one at an error", function()
    terminal:paste("local function text()\n\treturn ('ma\tb')\n\t\t:upper()\nend\nlocal a = text()\n\t:lower()\n#a\n")
    assert.matches("\n4$", terminal:answer())
    terminal:type("if\ta then\r\t\tb = a:byte(3)\rend\r")
    terminal:answer()
    assert.equal("9", terminal:enter("b"))
    terminal:paste("error('stop')\nb = 0\n")
    assert.matches("the rest of the paste was not run: 1 line", terminal:answer())
    assert.equal("9", terminal:enter("b"))
  end)

  it("keeps its history between sessions, with entries of several lines", function()
    terminal:enter("('needle\\n'):upper():byte(-1)")
    terminal:type("40 +\r")
    terminal:expect(">> ")
    terminal:enter("2")
    restart()
    assert.matches("\n?42$", terminal:enter(UP))
    terminal:type("\18needle\r")
    terminal:expect("\n10\n> ")
  end)

  it("comes back from any loop at Ctrl-C", function()
    assert.equal("prompt:1: interrupted", terminal:interrupt("print('running') while true do end"))
    assert.matches("^%./spin.lua:1: interrupted", terminal:interrupt("require('spin')()"))
    assert.equal("prompt:3: interrupted", terminal:interrupt("while true do pcall(dofile('spin.lua')) end"))
    assert.matches("interrupted", terminal:interrupt("coroutine.wrap(require('spin'))()"))
    assert.matches("interrupted", terminal:interrupt("print('running') while true do io.read() end"))
  end)

  it("leaves the library's state in order at Ctrl-C", function()
    terminal:enter("local model, x, calls = nn.Linear(2, 2), ddp.ones(1, 2), 0")
    terminal:enter("local hook = model:register_forward_hook(function() calls = calls + 1 end)")
    for _ = 1, 10 do
      terminal:interrupt("print('running') while true do dist.solo(ddp.scope, ddp.no_grad, model, x) end")
      assert.equal("true\t1", terminal:enter("calls = 0; model(x).requires_grad, calls"))
    end
  end)

  it("stops a backward half way", function()
    terminal:enter("local x = ddp.ones(3):requires_grad_(); local y = x:sin():sum()")
    -- After its tail call the hook has no instruction left, so only the engine can notice.
    terminal:enter("local hook = y:register_hook(function() print('running') return io.read() end)")
    assert.matches("backward: interrupted", terminal:interrupt("y:backward()", true))
    assert.equal("nil", terminal:enter("x.grad"))
  end)

  it("opens after a script that failed, with its locals", function()
    restart({ "-i", "train.lua", "first" })
    assert.matches("train.lua:3: late", terminal.greeting, 1, true)
    assert.equal("3\tfirst\tnil", terminal:enter("model.weight:size(1), name, never"))
  end)

  it("restores the terminal however it ends", function()
    local endings = { ["\4"] = 0, ["os.exit(3)\r"] = 3, [15] = 143 }
    for ending, code in pairs(endings) do
      restart()
      assert.are_not.same(terminal.first_modes, terminal:modes())
      terminal[type(ending) == "number" and "signal" or "type"](terminal, ending)
      assert.equal(code, terminal:wait())
      assert.same(terminal.first_modes, terminal:modes())
    end
  end)
end)

describe("the prompt on a pipe", function()
  local function run(lines)
    local result = process.run({ "-i" }, { stdin = table.concat(lines, "\n") })
    return (process.assert_succeeded(result):gsub(">?> ", "")), result.stderr
  end

  it("gives locals the meaning that they have in one file", function()
    local lines = {
      "local n = 0 local function bump() n = n + 1 return n end",
      "bump() n = n + 10 print(n, bump())",
      "local n = n * 2 print(n, bump(), n)",
      "local n; print(n)",
      "local a, b = 'local c', [==[ end ]] ]==] -- local d = 1",
      "local t = { f = function(x) local n = x return n end } local s = t.f 'x' .. 'y' print(s, n, a, b, c, d)",
      "do local hidden = 1 end repeat local also = 1 until also print(hidden, also)",
      "local function fact(k) return k < 2 and 1 or k * fact(k - 1) end local e = 1e-2 or 3 print(fact(5), e)",
      "local p = 1 local function old() return p end local p = 2",
      "p = p + 1 print(old(), p, rawget(_G, 'p'))",
    }
    assert.equal(process.assert_succeeded(process.run_code(table.concat(lines, "\n"))) .. "\n", (run(lines)))
  end)

  it("goes on after errors, shares its input with io.read, and reports an unfinished entry", function()
    local output, errors = run({ "local kept = 7; error({})", "kept, io.read()", "data", "if kept then" })
    assert.equal("7\tdata\n\n", output)
    assert.matches("error raised with a table.*'end' expected", errors)
  end)
end)
