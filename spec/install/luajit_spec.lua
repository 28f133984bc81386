local install = require("spec.support.install")
local path = require("pl.path")
local process = require("spec.support.process")
local utils = require("pl.utils")

local MPIRUN = "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 "
  .. "--mca pml ob1 --mca btl self,vader --mca plm_rsh_agent /bin/false -np 2 "

describe("stock luajit with an installation", function()
  local folder, modules

  local function run(code, launcher, env)
    assert(utils.writefile(folder .. "/job.lua", code))
    env = env or {}
    env.LUA_CPATH, env.DDP_DEVICE = modules .. "/?.so", env.DDP_DEVICE or "cpu"
    return install.shell(folder, "exec " .. (launcher or "") .. "luajit job.lua", env)
  end

  lazy_setup(function()
    folder = install.make_moved({})
    modules = path.dirname(install.find(folder, "ddp.so"))
  end)

  lazy_teardown(function()
    install.remove(folder)
  end)

  it("computes alone, whichever module comes first, with ddp-lua's threads", function()
    local code = [[
      local F = require("ddp.nn").functional
      local ddp = require("ddp")
      local x = ddp.tensor({ -1, 2 }):requires_grad_()
      F.relu(x * x * x):sum():backward()
      print(x.grad[1]:item(), x.grad[2]:item(), ddp.dist.world_size(), ddp.get_num_threads())
    ]]
    local threads = process.assert_succeeded(process.run_code('print(require("ddp").get_num_threads())'))
    assert.equal("0\t12\t1\t" .. threads, process.assert_succeeded(run(code)))
  end)

  it("keeps its own report and exit code when it fails alone", function()
    local result = run('require("ddp").ones(2):view(3)\n')
    process.assert_failed(result, "luajit: job.lua:1: view")
    assert.equal(1, result.code)
    assert.equal(7, run('require("ddp") os.exit(7)').code)
  end)

  it("refuses wrong settings", function()
    process.assert_failed(run('require("ddp")', nil, { DDP_TIMEOUT = "soon" }), "DDP_TIMEOUT", '"soon"')
    process.assert_failed(run('require("ddp")', nil, { DDP_DEVICE = "tpu" }), "DDP_DEVICE", '"tpu"')
  end)

  it("averages gradients over ranks, hears SIGUSR1, and ends well by either way", function()
    local code = [[
      local ddp, ffi = require("ddp"), require("ffi")
      local rank = ddp.dist.rank()
      local model = ddp.nn.DDP(ddp.nn.Linear(1, 1))
      model(ddp.tensor({ { 2 + 4 * rank } })):sum():backward()

      ffi.cdef("int raise(int signal);")
      local before = ddp.checkpoint.requested()
      assert(rank == 0 or ffi.C.raise(10) == 0)
      ddp.dist.print(model.weight.grad:item(), before, ddp.checkpoint.requested())

      local child = io.popen("luajit -e 'print(require(\"ddp\").dist.world_size())'")
      assert(child:read("*a") == "1\n", "a rank's child is a job of its own")
      if rank == 1 then
        os.exit(0)
      end
    ]]
    assert.equal("4\tfalse\ttrue\n", process.assert_succeeded(run(code, MPIRUN)))
  end)

  --- Rank 1 does something else while rank 0 waits in a collective.
  local function run_deserted(instead, env)
    return run(
      ('local dist = require("ddp").dist\nif dist.rank() == 1 then %s end\ndist.sum(1)\n'):format(instead),
      MPIRUN,
      env
    )
  end

  it("tells a waiting rank that another's script has ended", function()
    process.assert_failed(run_deserted("return"), "ranks disagree", "end of the script", "job.lua:3")
    process.assert_failed(run_deserted("os.exit(0)"), "ranks disagree", "job.lua:2, by os.exit")
  end)

  it("ends the job when one rank fails", function()
    local result = run_deserted('error("broken")')
    process.assert_failed(result, "job.lua:2: broken", "rank 1: the script failed")
    assert.equal(1, result.code)
    assert.equal(5, run_deserted("os.exit(5)").code)
  end)

  it("waits no longer than DDP_TIMEOUT", function()
    local result = run_deserted('local ffi = require("ffi") ffi.cdef("int pause(void);") ffi.C.pause()', {
      DDP_TIMEOUT = "2",
    })
    process.assert_failed(result, "2 s")
  end)
end)
