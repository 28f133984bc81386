local ddp = require("ddp")
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")

-- Saves one step after another, until a timer kills it, after a random part of the time that a save takes. Each rank
-- has a tensor of its own, and its rows of a sharded model. The file `inside` is there only while a save is under way.
local function save_until_killed(library, _, folder, seed)
  local ffi, rank = require("ffi"), library.dist.rank()
  ffi.cdef([[
    int timer_create(int clock, void *event, void **timer);
    int timer_settime(void *timer, int flags, const long *times, void *old);
  ]])
  local MONOTONIC, SIGKILL, path = 1, 9, folder .. "/run"
  local model = library.nn.DDP(library.nn.Linear(2 ^ 9, 2 ^ 10 + 1), { shard = "parameters" })
  local step = library.checkpoint.exists(path) and library.checkpoint.load(path, { model = model }).step or 0
  assert(step == 0 or model.weight:detach():eq(step):all():item())
  local function save(when_inside)
    step = step + 1
    local state = { step = step, own = library.full({ 2 ^ 18 }, step + rank), shared = library.full({ 2 ^ 10 }, step) }
    state.model = model
    model.weight.data:fill_(step)
    assert(io.open(folder .. "/inside" .. rank, "w")):close()
    if when_inside then
      when_inside()
    end
    local started = library.time()
    library.checkpoint.save(path, state)
    local seconds = library.time() - started
    os.remove(folder .. "/inside" .. rank)
    assert(io.open(folder .. "/done" .. step, "w")):close()
    return seconds
  end
  local seconds = save()
  math.randomseed(seed)
  local function start_timer()
    local timer, delay = ffi.new("void *[1]"), math.random() * seconds + 1e-6
    assert(ffi.C.timer_create(MONOTONIC, ffi.new("int[16]", 0, 0, SIGKILL, 0), timer) == 0)
    assert(ffi.C.timer_settime(timer[0], 0, ffi.new("long[4]", 0, 0, math.floor(delay), delay % 1 * 1e9), nil) == 0)
  end
  save(rank == seed % library.dist.world_size() and start_timer)
  while true do
    save()
  end
end

local function exists(path)
  local file = io.open(path)
  return file ~= nil and file:close()
end

--- Kills a job until `count` kills have landed inside a save. After each, the file is whole and has lost no save.
local function kill_while_saving(count, rank_count)
  process.with_folder({}, function(folder)
    local landed, seed = 0, rank_count == 4 and 2 or -1
    while landed < count do
      seed = seed + 1
      assert(seed < 4 * count + 8, "the kills keep missing the saves")
      local result = ranks.start(rank_count, save_until_killed, { device = "cpu", values = { folder, seed } })
      assert(result.code ~= 0 and not result.timed_out and not result.stderr:find("traceback"), result.stderr)
      landed = landed + (exists(folder .. "/inside" .. seed % (rank_count or 1)) and 1 or 0)
      local values = ddp.checkpoint.load(folder .. "/run", {}, { drop_rank_state = true })
      local stored = ddp.load(folder .. "/run")
      assert(
        exists(folder .. "/done" .. values.step - 1) or exists(folder .. "/done" .. values.step - 2) or values.step == 1
      )
      assert(not exists(folder .. "/done" .. values.step + 1), "a finished save was lost")
      assert(values.shared:eq(values.step):all():item() and stored.own:eq(values.step):all():item())
      assert(stored["model.weight"]:eq(values.step):all():item())
      for rank = 1, (rank_count or 1) - 1 do
        assert(stored["rank" .. rank .. "/own"]:eq(values.step + rank):all():item())
      end
    end
  end)
end

local function overfill(library, support, folder, cause)
  local path = folder .. "/run"
  library.checkpoint.save(path, { step = 1 })
  if cause == "File too large" then
    local ffi, FILE_SIZE = require("ffi"), 1
    ffi.cdef("int setrlimit(int resource, const long *limits);")
    assert(ffi.C.setrlimit(FILE_SIZE, ffi.new("long[2]", 2 ^ 16, 2 ^ 16)) == 0)
  end
  support.assert_raises(function()
    library.checkpoint.save(path, { step = 2, large = library.ones(2 ^ 16) })
  end, "checkpoint.save", path, cause)
  assert(library.checkpoint.load(path).step == 1)
  assert(#require("pl.dir").getfiles(folder) == 1, "a temporary file is left")
  library.dist.barrier()
  library.checkpoint.save(path, { step = 3 })
  assert(library.checkpoint.load(path).step == 3)
end

local function disagree(library, support, folder)
  local checkpoint, dist, nn = library.checkpoint, library.dist, library.nn
  local rank, last = dist.rank(), dist.world_size() - 1
  local function refuses(action, path, state, ...)
    support.assert_raises(function()
      action(path, state)
    end, ...)
  end
  -- Only rank 0 sees the file.
  assert(require("lfs").mkdir(folder .. "/" .. rank) and require("lfs").chdir(folder .. "/" .. rank))
  local model = nn.DDP(nn.Linear(2, 2))
  assert(not checkpoint.exists("run"))
  checkpoint.save("run", { model = model, own = rank, only = rank == last and library.ones(2) or nil })
  assert(checkpoint.exists("run") and (io.open("run") ~= nil) == (rank == 0))
  local values = checkpoint.load("run", { model = model })
  assert(values.own == rank and (values.only ~= nil) == (rank == last))

  refuses(checkpoint.save, "run" .. rank, {}, "the same path", "run0", "run1")
  refuses(checkpoint.save, "run", { [rank == last and "net" or "model"] = model }, "{model}", "{net}")
  refuses(checkpoint.save, "run", { act = rank == last and print }, "on rank " .. last, "act is a function")
  refuses(checkpoint.save, "none/run", {}, "none/run")
  refuses(checkpoint.load, "none", {}, "none")
  local other = nn.Linear(2, rank == last and 3 or 2)
  local before = other.weight:sum():item()
  refuses(checkpoint.load, "run", { model = other }, "on rank " .. last, "model.weight")
  assert(other.weight:sum():item() == before)
  model:join(function()
    if rank == last then
      refuses(checkpoint.save, "run", { model = model }, "rank 0 is out of data", "outside join")
    end
  end)
  library.no_grad(function()
    model.bias:add_(rank)
  end)
  refuses(checkpoint.save, "run", { model = model }, "the replicas differ", "bias")
  model:sync_parameters()

  -- Models that are each rank's own stay so, unless they are loaded into a wrapped one.
  local own, again = nn.Linear(2, 2), nn.Linear(2, 2)
  own.weight.data:add_(rank)
  checkpoint.save("own", { model = own })
  checkpoint.load("own", { model = again })
  checkpoint.load("own", { model = model })
  assert(again.weight:equal(own.weight) and model.weight:equal(own.weight) == (rank == 0))
  support.assert_replicated(model.weight)

  -- What one rank saves alone is a checkpoint of one rank, and gives the others no copy of its own stream.
  library.manual_seed(1, { shared = false })
  dist.solo(checkpoint.save, "alone", { model = model })
  dist.solo(checkpoint.load, folder .. "/0/run", { model = model }, { drop_rank_state = true })
  assert(select(2, checkpoint.load("alone", { model = model })).ranks == 1)
  local draws = dist.all_gather_object(library.rand(1):item())
  assert(draws[1] ~= draws[2])
  library.manual_seed(1, { shared = true })
  dist.solo(checkpoint.save, "alone", {})
  checkpoint.load("alone")
  support.assert_replicated(library.rand(2))

  -- The signal reaches one rank, and then the launcher.
  local ffi, SIGUSR1 = require("ffi"), 10
  ffi.cdef("int kill(int process, int signal); int getpid(void); int getppid(void);")
  for step = 1, 3 do
    assert(step ~= 2 or rank ~= last or ffi.C.kill(ffi.C.getpid(), SIGUSR1) == 0)
    assert(checkpoint.requested() == (step >= 2))
  end
  checkpoint.clear_request()
  assert(not checkpoint.requested())
  assert(rank > 0 or ffi.C.kill(ffi.C.getppid(), SIGUSR1) == 0)
  local steps = 0
  while not checkpoint.requested() do
    steps = steps + 1
  end
  assert(dist.sum(steps) == steps * dist.world_size())
end

describe("saving a checkpoint", function()
  it("loses nothing in 50 kills", function()
    kill_while_saving(50)
  end)

  for _, count in ipairs({ 2, 4 }) do
    it(("loses nothing when one of %d ranks is killed"):format(count), function()
      kill_while_saving(2, count)
    end)

    it(("goes well or raises on all of %d ranks"):format(count), function()
      process.with_folder({}, function(folder)
        ranks.run(count, disagree, { device = "cpu", values = { folder } })
      end)
    end)
  end

  it("keeps the old file at the limit of a file's size", function()
    process.with_folder({}, function(folder)
      ranks.run(2, overfill, { device = "cpu", values = { folder, "File too large" } })
    end)
  end)

  it("keeps the old file on a full disk", function()
    process.with_folder({ ["disk/.keep"] = "" }, function(folder)
      local mounted =
        { "unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=128k tmpfs "$0" && exec "$@"', folder .. "/disk" }
      if process.run_command({ unpack(mounted) }).code ~= 0 then
        pending("mounting is not permitted")
        return
      end
      local code = "assert(loadstring(%q))(require('ddp'), require('spec.support.ranks'), %q, 'No space left')"
      assert(
        require("pl.utils").writefile(folder .. "/job.lua", code:format(string.dump(overfill), folder .. "/disk"), true)
      )
      local words = { require("spec.support").executable, "--device", "cpu", "-n", 2, folder .. "/job.lua" }
      process.assert_succeeded(process.run_command(table.move(words, 1, #words, #mounted + 1, mounted)))
    end)
  end)
end)

describe("SIGUSR1", function()
  it("waits for a script that has not asked yet", function()
    local result = process.run_code(
      [[
      local ffi = require("ffi")
      ffi.cdef("int raise(int signal);")
      ffi.C.raise(10)
      print(require("ddp").checkpoint.requested())
    ]],
      { device = "cpu" }
    )
    assert.equal("true\n", process.assert_succeeded(result))
    assert.matches("got SIGUSR1", result.stderr)
  end)
end)
