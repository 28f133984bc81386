local event_files = require("spec.support.event_files")
local idx = require("spec.support.idx")
local process = require("spec.support.process")

--- Images of class k have a bright band in rows 2k + 1 and 2k + 2. `shown` gives the class that each one shows.
local function add_bands(files, stem, labels, shown)
  idx.add_split(files, stem, labels, function(image, position)
    return math.floor((position - 1) / 56) == shown[image] and 255 or 0
  end)
end

local function small_set()
  local files, labels = {}, {}
  for image = 1, 41 do
    labels[image] = 3 * (image % 3)
  end
  add_bands(files, "train", labels, labels)
  -- The last two labels contradict their images, so a model that has learned gets 9 of 11.
  add_bands(files, "t10k", { 0, 3, 6, 0, 3, 6, 0, 3, 6, 1, 1 }, { 0, 3, 6, 0, 3, 6, 0, 3, 6, 0, 3 })
  return files
end

describe("scripts/train.lua", function()
  for _, way in ipairs({ { 1 }, { 2 }, { 2, "--autocast" } }) do
    local ranks, flag = unpack(way)
    it(("learns on %d rank(s) %s, and counts each test image once"):format(ranks, flag or "in float32"), function()
      process.with_folder(small_set(), function(folder)
        local arguments = { "--data", folder, "--epochs", 8, "--batch-size", 10, "--lr", 3e-4, "--seed", 1, flag }
        local result = process.run_script("scripts/train.lua", { ranks = ranks, arguments = arguments })
        local output = process.assert_succeeded(result)
        assert.matches("\nepoch 8/8  5/5 100%%[^\n]* loss [^\n]*\ntest accuracy 0%.8182 %(11 images%)\n$", output)
      end)
    end)
  end

  it("prints one process's loss on three ranks, batch norm and a short last batch included", function()
    process.with_folder(small_set(), function(folder)
      local function last_loss(ranks)
        local options =
          { ranks = ranks, arguments = { "--data", folder, "--epochs", 1, "--batch-size", 13, "--lr", 1e-5 } }
        return tonumber(
          process.assert_succeeded(process.run_script("scripts/train.lua", options)):match("4/4.* loss (%S+)")
        )
      end
      assert.near(last_loss(1), last_loss(3), 2e-4)
    end)
  end)

  it("saves and stops on SIGUSR1, and then comes to the same bits", function()
    process.with_folder(small_set(), function(folder)
      local function train(name, flags)
        local arguments = { "--data", folder, "--epochs", 2, "--batch-size", 10, "--checkpoint", folder .. name }
        table.move({ "--logdir", folder .. name .. "-log" }, 1, 2, #arguments + 1, arguments)
        local options = { ranks = 2, arguments = arguments, flags = flags }
        return process.assert_succeeded(process.run_script("scripts/train.lua", options))
      end
      local signal_in_seventh_step = [=[
        local ffi, F, steps = require("ffi"), require("ddp").nn.functional, 0
        ffi.cdef("int raise(int signal);")
        local loss = F.cross_entropy
        F.cross_entropy = function(...)
          steps = steps + 1
          if steps == 7 and require("ddp").dist.rank() == 1 then ffi.C.raise(10) end
          return loss(...)
        end]=]
      local whole = train("/whole")
      assert.matches("epoch 2/2  2/5 [^\n]*\nstopped on request", train("/cut", { "-e", signal_in_seventh_step }))
      local resumed, results = train("/cut"), "loss [^\n]*\ntest accuracy [^\n]*\n$"
      assert.matches("resumed after 1 epochs and 20 images", resumed)
      assert.equal(assert(whole:match(results)), resumed:match(results))
      local read = require("pl.utils").readfile
      assert(read(folder .. "/whole", true) == read(folder .. "/cut", true), "the checkpoints differ")
      local losses = event_files.curve(folder .. "/whole-log", "train/loss")
      assert.same({ 10, 1, 10 }, { #losses, losses[1][1], losses[10][1] })
      assert.same(losses, event_files.curve(folder .. "/cut-log", "train/loss"))
      local accuracies = event_files.curve(folder .. "/cut-log", "test/accuracy")
      assert.same({ 2, 5, 10 }, { #accuracies, accuracies[1][1], accuracies[2][1] })
      assert.near(tonumber(resumed:match("accuracy (%S+)")), accuracies[2][2], 1e-4)
    end)
  end)

  it("explains its options", function()
    local output = process.assert_succeeded(process.run_script("scripts/train.lua", { arguments = { "--help" } }))
    for _, name in ipairs({ "--epochs", "--batch-size", "--lr", "--data", "--seed", "--checkpoint", "--help" }) do
      assert.matches("\n  " .. name .. " ", output, 1, true)
    end
  end)

  it("names a missing data file", function()
    process.with_folder({}, function(folder)
      local result = process.run_script("scripts/train.lua", { arguments = { "--data", folder } })
      process.assert_failed(result, "train.lua:", folder .. "/train-images-idx3-ubyte")
    end)
  end)
end)
