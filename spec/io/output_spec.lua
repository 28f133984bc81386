local ddp = require("ddp")
local lfs = require("lfs")
local process = require("spec.support.process")
local support = require("spec.support")
local tensors = require("spec.support.tensors")
local utils = require("pl.utils")

local function listing(folder)
  local names = {}
  for name in lfs.dir(folder) do
    names[#names + 1] = name ~= "." and name ~= ".." and name or nil
  end
  table.sort(names)
  return names
end

--- Runs a shell script in a folder. Its $0 is ddp-lua.
local function shell(folder, script)
  local executable = require("pl.path").abspath(support.executable)
  return process.run_command({ "bash", "-c", 'cd "$1" && ' .. script, executable, folder })
end

describe("a saved file", function()
  local NAMED = { x = ddp.ones(2) }
  local JOB = "local ddp = require('ddp') ddp.save('weights', { x = ddp.ones(100000) })"

  it("is written where links lead, and keeps its mode", function()
    process.with_folder({ ["store/old"] = "old" }, function(folder)
      process.assert_succeeded(shell(folder, "chmod 640 store/old; ln -s store/old a; ln -s a b; ln -s store/new c"))
      ddp.save(folder .. "/b", NAMED)
      ddp.save(folder .. "/c", NAMED)
      assert.same({ "new", "old" }, listing(folder .. "/store"))
      assert.same({ 1, 1 }, ddp.load(folder .. "/store/old").x:tolist())
      assert.equal("link", lfs.symlinkattributes(folder .. "/b", "mode"))
      assert.equal("rw-r-----", lfs.attributes(folder .. "/store/old", "permissions"))
      utils.writefile(folder .. "/ordinary", "")
      assert.equal(lfs.attributes(folder .. "/ordinary", "permissions"), lfs.attributes(folder .. "/c", "permissions"))
    end)
  end)

  it("does not replace what is not a file, and names a missing folder", function()
    process.with_folder({ ["folder/file"] = "" }, function(folder)
      process.assert_succeeded(shell(folder, "mkfifo pipe; ln -s loop loop"))
      for name, cause in pairs({
        folder = "it is a folder",
        pipe = "pipe or device",
        loop = "symbolic links",
        ["absent/file"] = "there is no folder " .. folder .. "/absent/",
        ["folder/file/below"] = "Not a directory",
      }) do
        tensors.assert_raises(function()
          ddp.save(folder .. "/" .. name, NAMED)
        end, "cannot write " .. folder .. "/" .. name, cause)
      end
      assert.same({ "folder", "loop", "pipe" }, listing(folder))
    end)
  end)

  it("stays as it was, with no temporary, when a write fails", function()
    process.with_folder({ weights = "old", ["job.lua"] = JOB }, function(folder)
      local result = shell(folder, 'ulimit -f 100; "$0" --device cpu job.lua')
      process.assert_failed(result, "job.lua:1: save: cannot write weights: File too large", "old file is unchanged")
      assert.equal("old", utils.readfile(folder .. "/weights"))
      assert.same({ "job.lua", "weights" }, listing(folder))
    end)
  end)

  it("respects the permissions of the file and of its folder", function()
    process.with_folder({ weights = "old", ["job.lua"] = JOB }, function(folder)
      -- Root may write anywhere, unless it gives up that power.
      local plainly = "$([ $UID != 0 ] || echo setpriv --bounding-set=-dac_override) "
      if shell(folder, "chmod 444 weights; " .. plainly .. "sh -c '! true >>weights'").code ~= 0 then
        pending("root cannot give up its power here")
        return
      end
      local save = plainly .. '"$0" --device cpu job.lua'
      process.assert_failed(shell(folder, save), "cannot write weights: Permission denied")
      local result = shell(folder, "chmod 644 weights; chmod 500 .; trap 'chmod 700 .' EXIT; " .. save)
      process.assert_failed(result, "cannot write weights: Permission denied, in the folder")
      assert.equal("old", utils.readfile(folder .. "/weights"))
    end)
  end)

  it("survives a kill, whose temporary the next save removes, but not while its writer lives", function()
    local endless = "local ddp = require('ddp') while true do ddp.save('weights', { x = ddp.ones(1):expand(3e6) }) end"
    local other = "local ddp = require('ddp') ddp.save('other', {})"
    process.with_folder({ ["endless.lua"] = endless, ["other.lua"] = other }, function(folder)
      process.assert_succeeded(
        shell(
          folder,
          [[{ "$0" --device cpu endless.lua & } && writer=$! && trap 'kill -KILL $writer' EXIT
        is_in_mid_save() { [ -e weights ] && [ -s .ddp-partial-* ]; }
        until kill -STOP $writer && sleep 0.02 && is_in_mid_save; do kill -CONT $writer; sleep 0.02; done
        "$0" --device cpu other.lua && is_in_mid_save || exit 1
        kill -KILL $writer; wait $writer; trap - EXIT]]
        )
      )
      assert.equal(5, #listing(folder))
      assert.equal(3e6, ddp.load(folder .. "/weights", "cpu").x:sum():item())
      ddp.save(folder .. "/other", NAMED)
      assert.same({ "endless.lua", "other", "other.lua", "weights" }, listing(folder))
    end)
  end)

  it("spares another host's temporary until it is old", function()
    process.with_folder({ [".ddp-partial-host-new"] = "", [".ddp-partial-host-old"] = "" }, function(folder)
      lfs.touch(folder .. "/.ddp-partial-host-old", os.time() - 4000)
      ddp.save(folder .. "/weights", NAMED)
      assert.same({ ".ddp-partial-host-new", "weights" }, listing(folder))
    end)
  end)

  it("is always one rank's whole, when all write it at once", function()
    process.with_folder({}, function(folder)
      local code = [[
        local ddp = require("ddp")
        for _ = 1, 10 do
          local count = 10000 * (ddp.dist.rank() + 1)
          ddp.save(arg[1], { x = ddp.full({ count }, count) }, { checksum = true })
          local x = ddp.load(arg[1]).x
          assert(x:eq(x:numel()):all():item())
        end
      ]]
      process.assert_succeeded(process.run_code(code, { ranks = 3, device = "cpu", arguments = { folder .. "/x" } }))
      assert.same({ "x" }, listing(folder))
    end)
  end)
end)
