local idx = require("spec.support.idx")
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")
local support = require("spec.support")

-- Batches of 3 give 2 ranks unequal shares and 4 ranks an empty one; so do the short last batches.
local EXAMPLES = {
  { "gan", "--steps 3 --batch-size 3 --width 2 --data FOLDER --picture FOLDER/gan.png", prints = "distance" },
  { "first_batch", "--epochs 2 --points 10 --batch-size 3", prints = "epoch 2: loss" },
  { "two_heads", "--epochs 1 --points 10 --batch-size 3", prints = "hooks saw 4 and 8 calls" },
  { "accumulate", "--steps 4 --batch-size 3 --micro-batch-size 2 --vocabulary 50", prints = "step 4: loss" },
  { "uneven_data", "--epochs 2 --files 3 --batch-size 2", prints = "the learning rate is now 0.01280" },
  { "char_lstm", "--epochs 2 --streams 3 --length 4 --width 4 --text FOLDER/text", prints = "after 3 resets" },
  { "graph_network", "--steps 3 --nodes 4 --edges 3 --width 4", prints = "step 3: error" },
  { "flow", "--epochs 2 --points 10 --batch-size 3 --depth 2 --width 4", prints = "drawn points" },
  { "maml", "--steps 2 --tasks 2 --shots 3 --width 4", prints = "step 2: loss" },
}

local function data_files()
  return idx.add_split(
    { text = "a rank reads its share of the text" },
    "train",
    { 0, 1, 2, 3, 4, 5, 6 },
    function(image, position)
      return (image * 37 + position * 11) % 256
    end
  )
end

--- Runs each example on all ranks and then on one alone, and compares every parameter and buffer.
local function compare_with_one_process(ddp, on_ranks, examples, folder, dtype, tolerance)
  package.path = "scripts/examples/?.lua;" .. package.path
  local function run(example)
    local script = "scripts/examples/" .. example[1] .. ".lua"
    _G.arg = require("pl.stringx").split(example[2]:gsub("FOLDER", folder) .. " --dtype " .. dtype)
    _G.arg[0] = script
    local states = {}
    for name, model in pairs(dofile(script)) do
      states[name] = model:state_dict()
    end
    return { [example[1]] = states }
  end
  for _, example in ipairs(examples) do
    local together = run(example)
    assert(ddp.dist.stats().gathers == 0, example[1] .. " gathered")
    if ddp.dist.rank() == 0 then
      on_ranks.assert_close(together, ddp.dist.solo(run, example), tolerance)
    end
    for _, state in require("pl.tablex").sort(together[example[1]]) do
      for _, tensor in require("pl.tablex").sort(state) do
        on_ranks.assert_replicated(tensor)
      end
    end
  end
end

describe("the examples", function()
  local function check(count, dtype, tolerance)
    process.with_folder(data_files(), function(folder)
      local options = { values = { EXAMPLES, folder, dtype, tolerance }, timeout = 240 }
      local output = ranks.run(count, compare_with_one_process, options)
      for _, example in ipairs(EXAMPLES) do
        assert.truthy(output:find(example.prints, 1, true), example[1] .. " printed no " .. example.prints)
      end
      assert.same({ 3, 8 * 30 + 2, 8 * 30 + 2 }, require("ddp").load_image(folder .. "/gan.png").shape)
    end)
  end

  for _, count in ipairs(support.device == "cpu" and { 1, 2, 3, 4 } or { 2 }) do
    it(("equal one process to 1e-10 on %d rank(s), with identical replicas"):format(count), function()
      check(count, "float64", 1e-10)
    end)
  end

  it("come close to one process in float32", function()
    check(2, "float32", 2e-3)
  end)

  it("send the rows that were used, not the table", function()
    local function bytes_a_step(vocabulary)
      local arguments = { "--steps", 2, "--batch-size", 4, "--vocabulary", vocabulary }
      local result = process.run_script("scripts/examples/accumulate.lua", { ranks = 2, arguments = arguments })
      return tonumber(process.assert_succeeded(result):match("(%d+) bytes a step"))
    end
    local small = bytes_a_step(1000)
    assert.is_true(small > 0 and small < 1000 * 8 * 4 / 4)
    assert.equal(small, bytes_a_step(20000))
  end)
end)
