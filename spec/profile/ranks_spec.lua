local process = require("spec.support.process")
local ranks = require("spec.support.ranks")
local support = require("spec.support")
local trace_file = require("spec.profile.trace_file")
local only, matching = trace_file.only, trace_file.matching

--- No rank can leave a barrier before all have entered it, so on one clock their slices overlap. Times are in
--- microseconds.
local function assert_barriers_overlap(tracks, slack)
  local latest_start, earliest_finish = 0, math.huge
  for _, rank in pairs(tracks) do
    local barrier = only(rank.communication, { name = "barrier" })
    latest_start, earliest_finish = math.max(latest_start, barrier.ts), math.min(earliest_finish, barrier.finish)
  end
  assert.is_true(latest_start <= earliest_finish + slack)
end

describe("ddp.profile on several ranks", function()
  it("shows the straggler, the buckets and the collectives, and survives errors", function()
    process.with_folder({}, function(folder)
      local output = ranks.run(3, function(ddp, on_ranks, path)
        local dist = ddp.dist
        local model = ddp.nn.DDP(ddp.nn.Linear(100, 50, { bias = false }):to(dist.device()))
        dist.all_reduce(ddp.ones(1))
        ddp.profile(dist.rank() == 0 and path or nil, function()
          require("system").sleep(on_ranks.pick(0, 0, 0.8))
          dist.barrier()
          model(ddp.ones(2, 100)):sum():backward()
          dist.all_reduce(ddp.ones(1000), { async = true }):wait()
        end)
        local totals = ddp.last_profile().ranks
        assert(totals[1].waiting > 0.4 and totals[2].waiting > 0.4 and totals[3].other > 0.75)
        assert(totals[3].awaited > math.max(0.4, totals[1].awaited, totals[2].awaited))

        on_ranks.assert_raises(function()
          ddp.profile(path .. "/below", error)
        end, "cannot write the trace")
        local _, problem = pcall(ddp.profile, nil, on_ranks.pick(ddp.time, error, ddp.time), "my own")
        if dist.rank() == 1 then
          assert(problem == "my own")
          _, problem = pcall(dist.barrier)
          dist.solo(ddp.profile, nil, ddp.ones, 1)
        end
        assert(problem:find("ranks disagree.*the end of ddp.profile"), problem)
        assert(dist.sum(1) == 3)
      end, { values = { folder .. "/trace.json" } })
      assert.equal(1, select(2, output:gsub("Profile of 3 ranks", "")))
      assert.equal(1, select(2, output:gsub("Profile of one rank", "")))
      assert.matches("\n +0 +rank 2 +barrier +[%d.]+ +[%d.]+%% +ranks_spec.lua:%d+\n", output)
      assert.matches("\n +linear +1 [^\n]* ranks_spec.lua:%d+ +Linear +{2, 100} {50, 100}\n", output)
      assert.equal(support.device ~= "cpu", output:find("GPU was synchronised") ~= nil)

      local tracks = trace_file.read(folder .. "/trace.json")
      assert_barriers_overlap(tracks, 1)
      for rank = 0, 2 do
        local own = tracks["rank " .. rank]
        assert.equal(100 * 50 * 4, only(own.communication, { name = "gradient bucket 1" }).args.bytes)
        assert.equal(4000, only(own.communication, { name = "all_reduce(sum)" }).args.bytes)
        local first_wait = matching(own.waiting, { name = "waiting for rank 2" })[1]
        assert.equal(rank ~= 2, first_wait ~= nil and first_wait.dur > 4e5 and first_wait.args["in"] == "barrier")
      end
    end)
  end)

  it("aligns ranks whose clocks differ, as on several hosts", function()
    if not require("pl.path").exists("/proc/self/ns/time") then
      pending("not applicable: this kernel has no time namespaces")
    elseif process.run_command({ "unshare", "--time", "--fork", "--monotonic", 1, "true" }).code ~= 0 then
      pending("this needs the privilege to make a time namespace")
    end
    local script = [[
      local ddp = require("ddp")
      local times = ddp.dist.all_gather_object(ddp.time())
      assert(times[2] - times[1] > 900, "the clocks do not differ")
      ddp.profile({ path = arg[1], rows = 0 }, ddp.dist.barrier)
    ]]
    process.with_folder({ ["job.lua"] = script }, function(folder)
      local line = "mpirun --allow-run-as-root --oversubscribe --bind-to none -x LSAN_OPTIONS=detect_leaks=0"
        .. ' -np 1 "$@" : -x LSAN_OPTIONS=detect_leaks=0 -np 1 unshare --time --fork --kill-child --monotonic 1000 "$@"'
      local path = folder .. "/trace.json"
      local words =
        { "sh", "-c", "exec " .. line, "sh", support.executable, "--device", "cpu", folder .. "/job.lua", path }
      process.assert_succeeded(process.run_command(words))
      assert_barriers_overlap(trace_file.read(path), 1e5)
    end)
  end)
end)
