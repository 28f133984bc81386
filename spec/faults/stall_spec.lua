local cases = require("spec.faults.cases")
local process = require("spec.support.process")

local SILENT = "silent: stopped, or cut off"

local function absent(name, code, row, history)
  return {
    name = name,
    timeout = 2,
    code = "dist.barrier()\ndist.all_reduce(ddp.ones({ 3 }))\nif rank == 1 then " .. code .. " end\ndist.barrier()",
    check = function(result, ranks)
      process.assert_failed(result)
      cases.assert_once(result, "job.lua:4: barrier: still waiting for rank 1 after 0.2 s; the job ends at 2 s")
      cases.assert_once(result, "job.lua:4: barrier: waited 2 s for rank 1")
      local last_calls = "\n after collective 2: all_reduce(sum) float32 {3} job.lua:2\n after collective 1: barrier"
      cases.assert_row(result, cases.others(ranks), "waiting in barrier job.lua:4" .. last_calls)
      cases.assert_row(result, "rank 1", row .. (history and last_calls or ""))
      cases.assert_no_banner(result)
    end,
  }
end

-- Rank 1 stops once it has agreed to the call, which the others make only then.
local function lost_in_payload(name, env)
  return {
    name = name,
    timeout = 1,
    env = env,
    code = [[
      local id, x = dist.broadcast_object(own_id, 1), ddp.ones({ 1000000 })
      if rank == 1 then dist.all_reduce(x, { async = true }) sleep(0.3) signal_self("STOP") sleep(30) end
      await_stop(id) dist.all_reduce(x)]],
    check = function(result)
      process.assert_failed(result, "job.lua:3: all_reduce(sum): waited 1 s for rank 1")
      cases.assert_row(result, "rank 1", SILENT)
    end,
  }
end

-- A rank passes through these calls in a moment, so a preloaded library stops it there.
local STOPPER = [[
  #define _GNU_SOURCE
  #include <dlfcn.h>
  #include <signal.h>
  #include <stdlib.h>
  #include <string.h>
  #include <unistd.h>
  static void *next(const char *name) {
    if (!strcmp(getenv("STOP_IN"), name) && !strcmp(getenv("OMPI_COMM_WORLD_RANK"), "1")) {
      raise(SIGSTOP);
      sleep(30);
    }
    return dlsym(RTLD_NEXT, name);
  }
  int MPI_Init_thread(int *count, char ***words, int wanted, int *provided) {
    return ((int (*)(int *, char ***, int, int *))next(__func__))(count, words, wanted, provided);
  }
  int MPI_Comm_split(void *whole, int colour, int key, void *part) {
    return ((int (*)(void *, int, int, void *))next(__func__))(whole, colour, key, part);
  }
  int MPI_Finalize(void) { return ((int (*)(void))next(__func__))(); }
  int PMIx_server_finalize(void) {
    return getenv("MPIRUN_DIES") ? raise(SIGKILL) : ((int (*)(void))dlsym(RTLD_NEXT, __func__))();
  }
]]

describe("a rank that stops where the others have more patience", function()
  local environments, folder = {}, nil

  setup(function()
    folder = process.make_folder({ ["stopper.c"] = STOPPER })
    local library = folder .. "/stopper.so"
    process.assert_succeeded(process.run_command({ "cc", "-shared", "-fPIC", "-o", library, folder .. "/stopper.c" }))
    for _, env in ipairs(environments) do
      env.LD_PRELOAD = library
    end
  end)

  local function stopped_in(call, task, seconds)
    environments[#environments + 1] = { STOP_IN = call }
    return {
      name = "is named in " .. call,
      timeout = 5,
      env = environments[#environments],
      code = "dist.new_group({ 0, 1 })",
      check = function(result)
        process.assert_failed(result, task .. ": still waiting for rank")
        cases.assert_once(result, ("%s: waited %d s for rank 1;"):format(task, seconds))
      end,
    }
  end

  local with_crash = stopped_in("MPI_Finalize", "leaving the job", 10)
  with_crash.name, with_crash.only, with_crash.env.MPIRUN_DIES = "leaves nothing if mpirun then crashes", 2, "1"

  cases.define({ it, teardown }, 9, {
    with_crash,
    stopped_in("MPI_Init_thread", "starting the job", 20),
    stopped_in("MPI_Comm_split", "job.lua:1: dist.new_group", 10),
    stopped_in("MPI_Finalize", "leaving the job", 10),
    {
      name = "is named by those that have finished",
      timeout = 5,
      code = "dist.barrier() if rank == 1 then signal_self('STOP') sleep(30) end",
      check = function(result)
        process.assert_failed(result, "end of the script: waited 10 s for rank 1")
        cases.assert_row(result, "rank 1", SILENT)
      end,
    },
  })

  teardown(function()
    require("pl.dir").rmtree(folder)
  end)
end)

describe("a wait", function()
  local function without_deadline(name, code)
    return {
      name = name,
      timeout = 0.5,
      code = "local function spent() return tonumber(ffi.C.clock()) / 1e6 end local before = spent()\n" .. code,
      check = function(result)
        assert.same({ 0, "" }, { result.code, result.stderr })
        local _, count = result.stdout:gsub("spent (%S+)", function(seconds)
          assert.is_true(tonumber(seconds) < 0.4, seconds .. " s of a core in a wait of 2 s")
        end)
        assert.is_true(count > 1)
      end,
    }
  end

  cases.define({ it, teardown }, 6, {
    absent(
      "for a rank that loops is reported, and ends the job",
      "while true do end",
      "running, in no collective",
      true
    ),
    absent("for a stopped rank is reported, and ends the job", "signal_self('STOP') sleep(30)", SILENT),
    lost_in_payload("for data in shared memory names the stopped rank", {}),
    lost_in_payload("for data in messages names the stopped rank", { DDP_SHARED_MEMORY = "0" }),
    {
      name = "for rank 0 in backward is reported by another",
      timeout = 2,
      code = [[
        local model = ddp.nn.DDP(ddp.nn.Linear(2, 1))
        if rank == 0 then signal_self("STOP") sleep(30) end
        model(ddp.ones({ 1, 2 })):sum():backward()]],
      check = function(result)
        process.assert_failed(result)
        cases.assert_once(result, "job.lua:3: backward: waited 2 s for rank 0")
        cases.assert_row(result, "rank 0", SILENT)
      end,
    },
    {
      name = "by asking is_completed is reported, and ends the job",
      timeout = 2,
      code = [[
        dist.barrier() if rank == 1 then sleep(30) end
        local handle = dist.all_reduce(ddp.ones({ 3 }), { async = true })
        while not handle:is_completed() do sleep(0.01) end]],
      check = function(result)
        process.assert_failed(result, "job.lua:2: all_reduce(sum): is_completed is still waiting for rank")
        cases.assert_once(result, "job.lua:2: all_reduce(sum): is_completed waited 2 s for rank 1;")
      end,
    },
    {
      name = "is not made of two questions with long work between them",
      timeout = 20,
      only = 2,
      code = [[
        dist.barrier() if rank == 1 then sleep(3) end
        local handle = dist.all_reduce(ddp.ones({ 3 }), { async = true })
        if rank == 0 then sleep(0.1) handle:is_completed() sleep(2.5) handle:is_completed() end
        handle:wait()]],
      check = function(result)
        assert.same({ 0, "" }, { result.code, result.stderr })
      end,
    },
    {
      name = "does not count the time for which the whole job is suspended",
      timeout = 25,
      only = 2,
      code = [[
        dist.barrier()
        if rank == 1 then
          local ids = dist.broadcast_object(0, 0) .. " " .. own_id
          os.execute(("sleep 0.2; kill -STOP %s; sleep 3; kill -CONT %s; sleep 0.2"):format(ids, ids))
        else
          dist.broadcast_object(own_id, 0)
        end
        dist.barrier()]],
      check = function(result)
        assert.same({ 0, "" }, { result.code, result.stderr })
      end,
    },
    {
      name = "that ends in time leaves a warning, and the job goes on",
      timeout = 8,
      code = "dist.barrier() if rank == 1 then sleep(2.5) end\ndist.barrier()",
      check = function(result)
        process.assert_succeeded(result)
        cases.assert_once(result, "job.lua:2: barrier: still waiting for rank 1 after 0.8 s")
      end,
    },
    without_deadline(
      "after the script's end has no deadline, and sleeps",
      [[
        at_the_end = ffi.gc(ffi.new("int[1]"), function() print("spent " .. spent() - before) end)
        if rank == 0 then sleep(2) end]]
    ),
    without_deadline(
      "that is marked so has no deadline, and sleeps",
      [[
        if rank == 0 then sleep(2) end
        local plain = require("ddp.dist.host_collectives")
        assert(plain.broadcast_text("prompt", "typed on " .. rank, 0, nil, { deadline = false }) == "typed on 0")
        print("spent " .. spent() - before)]]
    ),
  })
end)
