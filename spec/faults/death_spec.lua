local cases = require("spec.faults.cases")
local process = require("spec.support.process")

-- Rank 1 does `code`. Rank 2, where there is one, sleeps, and the others wait.
local function on_rank_1(name, code, check)
  local script =
    "dist.barrier()\nif rank == 1 then fault() %s sleep(30) end\nif rank == 2 then sleep(30) end\ndist.barrier()"
  return { name = name, code = script:format(code), check = check }
end

local function fails(result)
  process.assert_failed(result)
end

local function ends_quietly(code)
  return function(result)
    assert.same({ code, "" }, { result.code, result.stderr })
  end
end

local function at_2_ranks(case)
  case.only = 2
  return case
end

local START_CHILD = [[
  local program = require("spec.support").executable
  child = io.popen("echo $$; exec " .. program .. " -e 'require(\"system\").sleep(20)'")
  print("process " .. child:read("*l"))
  dist.barrier()
]]

local function raising(activity, code, launcher)
  return {
    name = "rank 0 raises while the others " .. activity,
    launcher = launcher,
    code = "dist.barrier()\nif rank == 0 then fault() error('broken') end\n" .. code,
    check = function(result)
      local report = "ddp-lua: rank 0: job.lua:2: broken\nstack traceback:\n  job.lua:2: in main chunk\n"
      assert.same({ 1, report }, { result.code, result.stderr })
    end,
  }
end

local function crashing(signal, number, code)
  return on_rank_1("a rank crashes with " .. signal, code, function(result)
    process.assert_failed(result, "rank 1: crashed with " .. signal, "after the collective at job.lua:1")
    assert.equal(128 + number, result.code)
  end)
end

local function killed(signal, number)
  return on_rank_1("a rank gets SIG" .. signal, ("signal_self(%q)"):format(signal), function(result)
    process.assert_failed(result, "rank 1", "signal " .. number)
  end)
end

describe("the job ends within 5 s and leaves nothing when", function()
  cases.define({ it, teardown }, 3, {
    raising("sleep", "sleep(30)"),
    raising("wait", "dist.barrier()"),
    raising("have finished", ""),
    raising("wait under plain mpirun", "dist.barrier()", cases.MPIRUN),
    crashing("SIGSEGV", 11, "ffi.cast('volatile int *', 8)[0] = 1"),
    crashing("SIGABRT", 6, "ffi.C.abort()"),
    killed("KILL", 9),
    killed("TERM", 15),
    on_rank_1("the launcher gets Ctrl-C", "signal_launcher('INT')", ends_quietly(130)),
    on_rank_1("the launcher gets SIGTERM", "signal_launcher('TERM')", ends_quietly(143)),
    at_2_ranks(on_rank_1("the launcher gets SIGHUP", "signal_launcher('HUP')", ends_quietly(129))),
    at_2_ranks(on_rank_1("its mpirun gets SIGTERM", "signal_mpirun('TERM')", fails)),
    at_2_ranks(on_rank_1("its mpirun gets SIGKILL", "signal_mpirun('KILL')", fails)),
    {
      name = "the launcher of one rank gets SIGKILL",
      only = 1,
      code = "fault() signal_launcher('KILL') sleep(30)",
      check = fails,
    },
    {
      name = "a rank that has a child gets SIGKILL under plain mpirun",
      launcher = cases.MPIRUN,
      only = 2,
      code = START_CHILD .. "if rank == 1 then fault() signal_self('KILL') end sleep(30)",
      check = fails,
    },
    on_rank_1("the launcher gets SIGKILL", "signal_launcher('KILL')", fails),
    {
      name = "the launcher gets SIGKILL while the ranks have children",
      code = START_CHILD .. "if rank == 1 then fault() signal_launcher('KILL') end sleep(30)",
      check = fails,
    },
    {
      name = "the launcher gets SIGKILL while all ranks print",
      code = [[
        dist.barrier()
        if rank == 1 then fault() signal_launcher("KILL") end
        for _ = 1, 1e5 do io.stderr:write("loss\n") sleep(0.0001) end]],
      check = fails,
    },
    on_rank_1("a rank calls os.exit(7)", "sleep(0.3) os.exit(7)", function(result, ranks)
      process.assert_failed(result, "rank 1: job.lua:2: os.exit(7) ends the job")
      cases.assert_row(result, ranks == 2 and "rank 0" or "ranks 0, 3", "waiting in barrier job.lua:4")
      cases.assert_no_banner(result)
      assert.equal(7, result.code)
    end),
    {
      name = "all ranks call os.exit(3), which needs no report",
      code = "dist.barrier() fault() os.exit(3)",
      check = function(result)
        assert.same({ 3, "" }, { result.code, result.stderr })
      end,
    },
  })
end)

describe("a crash of one process", function()
  it("is named, and still ends it by the signal", function()
    local result = process.run_code("local ffi = require('ffi') ffi.cdef('void abort(void);') ffi.C.abort()")
    process.assert_failed(result, "ddp-lua: crashed with SIGABRT")
    assert.equal(134, result.code)
  end)
end)

describe("a ddp-lua that a rank starts", function()
  it("is a job of its own, alone or with -n", function()
    local result = process.run_code(
      [[
        local dist = require("ddp").dist
        local child = " -e 'local d = require(\"ddp\").dist d.barrier() d.print(\"size\", d.world_size())'"
        local program = require("spec.support").executable
        if dist.rank() == 1 then os.execute(program .. child) os.execute(program .. " -n 3" .. child) end
        dist.barrier()]],
      { ranks = 2, device = "cpu" }
    )
    assert.same({ 0, "size\t1\nsize\t3\n", "" }, { result.code, result.stdout, result.stderr })
  end)
end)

describe("a group's shared memory", function()
  it("has no name that a kill could leave behind", function()
    local result = process.run_code(
      [[
        require("ddp").dist.new_group({ 0, 1 })
        io.write(io.open("/proc/self/maps"):read("*a"))]],
      { ranks = 2, device = "cpu" }
    )
    local maps = process.assert_succeeded(result)
    -- Each of two ranks maps the memory of two groups.
    assert.equal(4, select(2, maps:gsub("/memfd:ddp%-lua", "")))
    assert.is_nil(maps:find("/osc_sm.", 1, true))
  end)
end)

describe("a program that a rank has started", function()
  it("outlives a job that ends well", function()
    process.with_folder({}, function(folder)
      local code = "os.execute('(while [ ! -e $F/go ] && [ -d $F ]; do sleep 0.05; done; touch $F/done) >&- 2>&- &')"
      process.assert_succeeded(process.run_code(code, { ranks = 2, env = { F = folder } }))
      local wait = "touch $0/go; until [ -e $0/done ]; do sleep 0.05; done"
      process.assert_succeeded(process.run_command({ "sh", "-c", wait, folder }, { timeout = 5 }))
    end)
  end)
end)

describe("SIGUSR1 to the launcher", function()
  cases.define({ it, teardown }, 2, {
    {
      name = "reaches every rank, and spares their children",
      code = [[
        ffi.cdef("void *signal(int, void *); unsigned sleep(unsigned);")
        ffi.C.signal(10, ffi.cast("void *", ffi.C.getpid)) -- Any harmless function will do as a handler.
        local child = io.popen("sleep 1.5; echo spared")
        dist.barrier()
        if rank == 0 then io.popen("sleep 0.5; kill -USR1 " .. os.getenv("DDP_SUPERVISOR_PID")) end
        assert(ffi.C.sleep(20) > 0, "no signal came")
        assert(child:read("*l") == "spared")]],
      check = process.assert_succeeded,
    },
  })
end)
