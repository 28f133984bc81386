local process = require("spec.support.process")
local ranks = require("spec.support.ranks")

local function save_split(ddp, on, folder)
  local dist, lfs, utils = ddp.dist, require("lfs"), require("pl.utils")
  local rank, device = dist.rank(), dist.device()
  ddp.manual_seed(1)
  local cube = ddp.randn(5, 7, 3, { device = device })
  -- Several pieces each: cut across the split, along it, and inside a row that is longer than a piece.
  local tall, long =
    ddp.randn(1100, 701, { device = "cpu" }), ddp.randn(2, 300001, { dtype = "float64", device = "cpu" })
  local function tensors(split)
    return {
      ordinary = cube,
      rows = split(tall, 1),
      columns = split(tall, 2),
      long = split(long, 2),
      fewer_rows_than_ranks = split(long, 1),
      permuted = split(cube, 2):permute(3, 1, 2),
      flattened = split(cube, 2):reshape(35, 3),
      joined = ddp.cat({ split(cube, 1), split(cube, 1) }):gt(0),
      empty = split(cube:narrow(3, 1, 0), 1),
    }
  end
  local options = { checksum = true, metadata = { note = "x" } }
  ddp.save(
    folder .. "whole" .. rank,
    tensors(function(x)
      return x
    end),
    options
  )
  local expected, split = utils.readfile(folder .. "whole" .. rank, true), tensors(dist.split)

  -- Ranks 0 and 2 name one file in two ways, and rank 1 has a folder of its own.
  assert(lfs.mkdir(folder .. rank) and lfs.chdir(folder .. rank))
  dist.barrier()
  local path = on.pick("out", "out", "../0/out")
  local function bytes_written()
    return tonumber(utils.readfile("/proc/self/io"):match("wchar: (%d+)"))
  end
  local before = bytes_written()
  ddp.save(path, split, options)
  assert(utils.readfile(path, true) == expected)
  assert((bytes_written() - before >= #expected) == (rank < 2))

  on.assert_raises(function()
    ddp.save(on.pick("out", "none/out", "out"), { rows = split.long })
  end, "there is no folder", "(on rank 1)")
  on.assert_raises(function()
    ddp.save(path, { [on.pick("a", "a", "b")] = split.rows })
  end, "the same split tensors")
  on.assert_raises(function()
    local _ = rank == 0 and ddp.save(path, split) or dist.barrier()
  end, "save", "data.share")

  -- The writer fails between two pieces, while the others have more to send.
  local ffi, FILE_SIZE = require("ffi"), 1
  ffi.cdef("int setrlimit(int resource, const long *limits);")
  assert(rank ~= 1 or ffi.C.setrlimit(FILE_SIZE, ffi.new("long[2]", 3e6, 3e6)) == 0)
  on.assert_raises(function()
    ddp.save(path, split)
  end, "File too large", "the old file is unchanged")
  dist.barrier()
  assert(utils.readfile(path, true) == expected and #require("pl.dir").getfiles(".") == on.pick(1, 1, 0))
end

describe("saving split tensors", function()
  it("writes the bytes of the whole ones, once to each file, or raises on all ranks", function()
    process.with_folder({}, function(folder)
      ranks.run(3, save_split, { values = { folder .. "/" } })
    end)
  end)
end)
