local ddp = require("ddp")
local idx = require("spec.support.idx")
local process = require("spec.support.process")

local GPT, RESNET = "scripts/examples/gpt.lua", "scripts/examples/finetune_resnet.lua"

local function run(script, words, folder, ranks)
  local arguments = require("pl.stringx").split((words:gsub("FOLDER", folder)))
  return process.run_script(script, { arguments = arguments, ranks = ranks })
end

describe("the example", function()
  it("gpt.lua learns a short file that is not UTF-8, though one rank's share is empty", function()
    process.with_folder({ text = "\255abc\0defg" }, function(folder)
      local words = "--text FOLDER/text --steps 30 --lr 0.01 --batch-size 1 --layers 1 --heads 1"
      local output = process.assert_succeeded(run(GPT, words .. " --prompt a --sample 0", folder, 2))
      local before, after = output:match("before: loss (%S+).*after: loss (%S+).*\na\n$")
      assert.is_true(tonumber(before) > 5 and tonumber(after) < 1, output)
    end)
  end)

  it("gpt.lua fine-tunes a folder's model and saves it, and refuses an empty file", function()
    process.with_folder({ empty = "" }, function(folder)
      local words = "--pretrained spec/models/fixtures/tiny --steps 2 --batch-size 2 --sample 12 --save FOLDER/out"
      assert.truthy(process.assert_succeeded(run(GPT, words, folder)):find("on unseen text\n%-%- Tr"))
      assert.equal(16, ddp.models.gpt2({ pretrained = folder .. "/out" }).config.n_positions)
      assert.equal(422, ddp.models.tokenizer(folder .. "/out").vocab_size)
      process.assert_failed(run(GPT, "--text FOLDER/empty", folder), "has 0 tokens")
    end)
  end)

  it("gpt.lua learns the same from a token file as from its text", function()
    process.with_folder({ text = ("one two three "):rep(20) }, function(folder)
      local tiny = "spec/models/fixtures/tiny"
      local ids = ddp.models.tokenizer(tiny):encode(("one two three "):rep(20))
      ddp.data.write_tokens(folder .. "/ids", ids, { dtype = "uint32" })
      process.assert_failed(run(GPT, "--tokens FOLDER/ids", folder), "name the --tokenizer")
      local words = " --steps 3 --batch-size 2 --context 4 --layers 1 --heads 1 --sample 0 --tokenizer " .. tiny
      local function losses(source)
        return {
          process.assert_succeeded(run(GPT, source .. words, folder)):match("loss (%S+).*after: loss (%S+) on un"),
        }
      end
      local expected = losses("--text FOLDER/text")
      assert.same({ 2, expected }, { #expected, losses("--tokens FOLDER/ids --token-dtype uint32") })
    end)
  end)

  it("finetune_resnet.lua starts from the file's weights", function()
    local files = {}
    for _, split in ipairs({ "train", "t10k" }) do
      idx.add_split(files, split, { 0, 1, 2, 3, 4 }, function(image, position)
        return (image * 37 + position * 11) % 256
      end)
    end
    process.with_folder(files, function(folder)
      ddp.manual_seed(5)
      local before = ddp.models.resnet18(3):state_dict()
      ddp.save(folder .. "/model.safetensors", before)
      local words = "--pretrained FOLDER --data FOLDER --steps 1 --size 16 --lr 1e-5 --save FOLDER/out"
      assert.truthy(process.assert_succeeded(run(RESNET, words, folder, 2)):find("(5 images)", 1, true))
      local after = ddp.load(folder .. "/out")
      local change = (after["layer2.0.conv1.weight"] - before["layer2.0.conv1.weight"]):abs():max():item()
      assert.is_true(change > 0 and change < 2e-5)
      assert.same({ 10, 512 }, after["fc.weight"].shape)
    end)
  end)
end)
