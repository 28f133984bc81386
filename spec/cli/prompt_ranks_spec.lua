local dir = require("pl.dir")
local open_terminal = require("spec.support.terminal")
local process = require("spec.support.process")
local support = require("spec.support")

local SETUP = {
  "local rank, first, last = dist.rank(), dist.new_group({ 0, 1 }), dist.new_group({ 1, 2 })",
  "local net = nn.Sequential(nn.Linear(600, 600), nn.Linear(600, 600), nn.Linear(600, 1))",
  "local model = nn.DistributedDataParallel(net, { bucket_cap_mb = 1 })",
  "local sgd, x = optim.SGD(model:parameters(), { lr = 1e-4 }), ddp.ones(1, 600) * rank",
  "local function step() sgd:zero_grad(); model(x):sum():mul(rank + 1):backward(); sgd:step() end",
  "local function fail_on(which) if rank == which then error('boom') end end",
}

describe("the prompt on three ranks", function()
  local folder, terminal

  -- The last bias gets the mean of the ranks' factors 1, 2 and 3.
  local function assert_in_step()
    assert.equal("2\t3", terminal:enter("step(); net[3].bias.grad:item(), dist.sum(ddp.ones(1) * rank):item()"))
    assert.matches("^%-?%d[%d.e-]*$", terminal:enter("net[1].weight:sum():item()"))
  end

  setup(function()
    folder = process.make_folder({})
    terminal = open_terminal(folder, { "-n", "3" })
    for _, line in ipairs(SETUP) do
      assert.equal("", terminal:enter(line))
    end
  end)

  teardown(function()
    terminal:close()
    dir.rmtree(folder)
  end)

  it("shows equal results once, and others by rank", function()
    assert.equal("3", terminal:enter("dist.world_si\t()"))
    assert.equal("rank 0: 0\nranks 1-2: 1", terminal:enter("math.min(rank, 1)"))
    assert.equal("ranks 0, 2:\n  a\n  b\nrank 1: c", terminal:enter("rank == 1 and 'c' or 'a\\nb'"))
    assert.equal("hello\nhello\nhello\n1", terminal:enter("print('hello'); 1"))
  end)

  it("does not count its own messages", function()
    terminal:enter("local before = dist.stats().collectives")
    terminal:enter("dist.barrier()")
    assert.equal("1", terminal:enter("dist.stats().collectives - before"))
  end)

  it("reports a mismatch, with the prompt's line", function()
    local report = terminal:enter("dist.all_reduce(ddp.ones(rank == 0 and 2 or 3))")
    assert.matches("^prompt:%d+: ranks disagree.*rank 0 +all_reduce%(sum%) float32 {2} +prompt:%d+", report)
    report = terminal:enter("if rank == 0 then dist.barrier() end")
    assert.matches("^prompt:%d+: ranks disagree.*ranks 1%-2 +end of the line", report)
    terminal:enter("local function meet() dist.barrier() end")
    report = terminal:enter("if rank == 1 then meet() else dist.sum(1) end")
    assert.matches("^prompt:%d+: ranks disagree", report)
    assert.not_matches("disagree.*disagree", report)
    assert.matches("disagree", terminal:enter("if rank == 0 then dist.all_reduce(ddp.ones(2), { async = true }) end"))
    assert_in_step()
  end)

  for name, line in pairs({
    ["the others finish"] = "fail_on(1)",
    ["the others wait in a collective"] = "fail_on(1) dist.barrier()",
    ["the others wait in backward"] = "fail_on(1) step()",
    ["buckets are on their way"] = "local h = net[1](x); h:register_hook(function() fail_on(1) end)"
      .. " net[3](net[2](h)):sum():backward()",
    ["work is in the background"] = "local work = dist.all_reduce(ddp.ones(1e5), { async = true })"
      .. " fail_on(1) dist.barrier()",
    ["the others wait in subgroups"] = "fail_on(1) dist.barrier({ group = rank == 0 and first or last })",
    ["the others have joined"] = "fail_on(1) model:join(function() for _ = 1, rank do step() end end)",
    ["all are in join"] = "model:join(function() step() fail_on(1) step() end)",
    ["it is in no_sync"] = "model:no_sync(function() model(x):sum():backward() fail_on(1) end) sgd:step()",
    ["the others wrap a model"] = "fail_on(1) nn.DistributedDataParallel(nn.Linear(1, 1))",
  }) do
    it("goes on after an error on one rank while " .. name, function()
      local report = terminal:enter(line)
      assert.matches("rank 1:%s+prompt:6: boom", report)
      assert.not_matches("disagree", report)
      assert_in_step()
    end)
  end

  it("gives a loader one order again after a line that stopped at different places", function()
    terminal:enter("local loader = data.Loader(data.TensorDataset(ddp.arange(30)), 10, true)")
    terminal:enter("if rank == 0 then for _ in loader:batches() do dist.barrier() end end")
    assert.equal("1", terminal:enter("loader.epochs_done"))
    assert.equal("true", terminal:enter("(dist.cat((loader:batches()())):sort()):equal(ddp.arange(30))"))
  end)

  it("prints a summary and a help once", function()
    assert.matches("^Layer.*frozen%), [^\n]*$", terminal:enter("ddp.summary(model)"))
    assert.equal(terminal:enter("help(F.relu)"), terminal:enter("ddp.help(F.relu)"))
  end)

  it("can wrap another model after all that", function()
    terminal:enter("local other = nn.DistributedDataParallel(nn.Linear(1, 1))")
    assert.equal("1", terminal:enter("other(ddp.ones(1, 1) * rank):sum():backward(); other.weight.grad:item()"))
  end)

  it("breaks a cycle of waits", function()
    local line = "if rank == 0 then dist.barrier({ group = first }) else dist.barrier() end"
    assert.matches("a wait in another group", terminal:enter(line))
    assert_in_step()
  end)

  it("fails a send that nobody receives, and two that cross", function()
    local report = terminal:enter("if rank == 0 then dist.send(ddp.ones(2), 1) end")
    assert.matches("send to rank 1 float32 {2}.*end of the line", report)
    assert.matches("send to rank 0", terminal:enter("if rank < 2 then dist.send(ddp.ones(2), 1 - rank) end"))
    terminal:enter(
      "local x = ddp.ones(1) * rank; if rank < 2 then (rank == 1 and dist.send or dist.recv)(x, 1 - rank) end"
    )
    assert.equal("4", terminal:enter("dist.all_reduce(x:item())"))
    assert_in_step()
  end)

  it("comes back at Ctrl-C from training, from a wait, and from typing", function()
    for _ = 1, 3 do
      assert.matches("interrupted", terminal:interrupt("step() dist.print('running') while true do step() end"))
      assert_in_step()
    end
    local line = "if rank == 2 then print('running') while true do end end dist.barrier()"
    assert.matches("^prompt:%d+: interrupted$", terminal:interrupt(line))
    terminal:type("unfinished(")
    terminal:expect("unfinished(")
    terminal:type("\3")
    terminal:answer()
    assert_in_step()
  end)

  it("survives a Ctrl-C that reaches a rank before it has compiled the line", function()
    local signal_while_compiling = "local usual = loadstring; loadstring = function(...) loadstring = usual; "
      .. "ffi.C.raise(2); return usual(...) end"
    terminal:enter("local ffi = require('ffi'); ffi.cdef('int raise(int)')")
    terminal:enter("if rank == 1 then " .. signal_while_compiling .. " end")
    assert.matches("interrupted", terminal:enter("dist.barrier()"))
    assert_in_step()
  end)

  it("leaves at Ctrl-D", function()
    terminal:type("\4")
    assert.equal(0, terminal:wait())
    assert.same(terminal.first_modes, terminal:modes())
  end)

  it("waits beyond the timeout, and restores the terminal when a rank is killed", function()
    terminal:close()
    terminal = open_terminal(folder, { "-n", "3", "--timeout", "0.5", "-i" })
    assert.equal("1", terminal:enter("if dist.rank() == 1 then os.execute('sleep 1') end; 1"))
    local id = terminal:enter("require('ffi').cdef('int getpid(void);'); require('ffi').C.getpid()"):match("0: (%d+)")
    os.execute("kill -KILL " .. id)
    assert.are_not.equal(0, terminal:wait())
    assert.same(terminal.first_modes, terminal:modes())
  end)
end)

describe("the prompt under mpirun", function()
  it("reads standard input, and keeps the output in order", function()
    local command = { "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", "3" }
    command[#command + 1], command[#command + 2] = support.executable, "-i"
    local lines = "local r = dist.rank()\nprint(r)\nassert(r < 2, 'high') and nil\ndist.sum(ddp.ones(1)):item()\n"
    local env =
      { OMPI_MCA_mpi_yield_when_idle = "1", OMPI_MCA_plm_rsh_agent = "/bin/false", LSAN_OPTIONS = "detect_leaks=0" }
    local output = process.assert_succeeded(process.run_command(command, { stdin = lines, env = env }))
    assert.equal("> > 0\n1\n2\n> ranks 0-1: nil\nrank 2: prompt:3: high\n> 3\n> \n", output)
  end)
end)
