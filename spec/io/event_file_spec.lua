local event_files = require("spec.support.event_files")
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")

describe("an event file", function()
  for name, ending in pairs({
    ["ends"] = "",
    ["fails"] = "error('on purpose')",
    ["calls os.exit"] = "os.exit(3)",
    ["is killed"] = "local ffi = require('ffi') ffi.cdef('int raise(int signal);') ffi.C.raise(9)",
  }) do
    it("is whole when the script " .. name .. " without close", function()
      process.with_folder({}, function(folder)
        local result =
          process.run_code(("require('ddp').SummaryWriter(%q):add_scalar('x', 5, 1) %s"):format(folder, ending))
        assert.equal(ending == "", result.code == 0)
        assert.same({ { 1, 5 } }, event_files.curve(folder, "x"))
      end)
    end)
  end

  it("goes under runs/ by default, and stays whole when a record does not fit", function()
    process.with_folder({}, function(folder)
      local output = process.assert_succeeded(process.run_code(ranks.script(function(ddp, helpers, place)
        local ffi, RLIMIT_FSIZE = require("ffi"), 1
        ffi.cdef("int setrlimit(int resource, const long *limits); int chdir(const char *path);")
        assert(ffi.C.chdir(place) == 0 and ffi.C.setrlimit(RLIMIT_FSIZE, ffi.new("long[2]", 4096, 4096)) == 0)
        local writer = ddp.SummaryWriter({ comment = "-trial" })
        writer:add_scalar("x", 1, 1)
        helpers.assert_raises(function()
          writer:add_text("long", ("x"):rep(5000))
        end, "cannot write runs/", "File too large", "the earlier records are kept")
        writer:add_scalar("x", 2, 2)
        io.write(writer:get_logdir())
      end, { folder })))
      assert.matches("^runs/%a%a%a%d%d_%d%d%-%d%d%-%d%d_.+%-trial$", output)
      assert.same({ { 1, 1 }, { 2, 2 } }, event_files.curve(folder .. "/" .. output, "x"))
    end)
  end)

  it("is written by rank 0 alone, with no message, while all ranks check the arguments", function()
    process.with_folder({}, function(folder)
      ranks.run(2, function(ddp, on_ranks, place)
        local before, rank = ddp.dist.stats(), ddp.dist.rank()
        local writer = ddp.SummaryWriter(place .. "/all")
        writer:add_scalar("x", 10 + rank, 1)
        writer:add_scalars("y", { [tostring(rank)] = 1 }, 1)
        writer:add_images("share", ddp.ones(1 - rank, 1, 2, 2))
        on_ranks.assert_raises(function()
          writer:add_image("x", ddp.ones(2, 2, 2))
        end, "1 or 3 channels")
        writer:close()
        ddp.SummaryWriter(place .. "/rank" .. rank)
        assert(ddp.dist.stats().collectives == before.collectives)
      end, { values = { folder } })
      local exists = require("pl.path").isdir
      assert.same({ 1, 2 }, { #event_files.paths(folder .. "/all"), #event_files.values(folder .. "/all") })
      assert.same({ { 1, 10 } }, event_files.curve(folder .. "/all", "x"))
      assert(exists(folder .. "/rank0") and exists(folder .. "/all/y_0"))
      assert(not exists(folder .. "/rank1") and not exists(folder .. "/all/y_1"))
    end)
  end)
end)
