local event_files = require("spec.support.event_files")
local process = require("spec.support.process")
local ranks = require("spec.support.ranks")
local read = require("pl.utils").readfile

--- Uses every tool that reads tensors, on split ones and then on ordinary ones.
local function use_tools(ddp, on_ranks, folder)
  local dist, nn = ddp.dist, ddp.nn
  local images = (ddp.arange(5 * 3 * 2 * 2) / 60):view(5, 3, 2, 2)
  for _, kind in ipairs({ "split", "whole" }) do
    local place = kind == "split" and dist.split or ddp.clone
    local x, one = place(images), place(ddp.tensor({ 2.5 }))
    local writer = ddp.SummaryWriter(folder .. "/" .. kind)
    writer:add_scalar("one", one, 1, 5)
    writer:add_scalars("several", { a = one, b = one * 2, c = 1 }, 1, 5)
    writer:add_images("batch", x, 1, 5)
    writer:add_image("first", x[1], 1, 5)
    writer:add_histogram("values", x, 1, "tensorflow", 5)
    writer:close()
    ddp.save_image(x, ("%s/%s.png"):format(folder, kind), { normalize = true })
    on_ranks.assert_close(
      { ddp.make_grid(x), ddp.make_grid(x:unbind()) },
      { ddp.make_grid(images), ddp.make_grid(images) }
    )
    local progress = ddp.progress(1, kind)
    progress:step({ first = one, second = one + 1 })
    progress:print(kind, place(ddp.arange(4)), nil)
  end

  local Keeper = nn.Module:extend("Keeper")
  function Keeper:forward(x)
    self.first, self.second = x, x:t()
    return x - x:mean(1)
  end
  local model, x = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(12), Keeper()):to(dist.device()), dist.split(images)
  model(x)
  assert(ddp.summary(model, x).layers[4].outputs[1] == "{5, 12}" and model[3].second.split_dim == 2)

  local rows = x:flatten(2)
  ddp.profile(nil, function()
    return (rows:matmul(rows:t()))
  end)
  local gathers = ddp.last_profile().gathers
  assert(#gathers == 1 and gathers[1].calls == 1 and gathers[1].site:find("split_tools_spec.lua:%d+$"))

  on_ranks.assert_raises(function()
    require("ddp.internal.png").encode(dist.split(images[1]:byte()))
  end, "is split")
  on_ranks.assert_raises(function()
    local _ = dist.rank() == 0 and ddp.save_image(x, folder .. "/alone.png") or dist.barrier()
  end, "save_image", "data.share")
end

local function use_models(ddp, on_ranks)
  local dist, nn = ddp.dist, ddp.nn
  local F = nn.functional
  local function run(place)
    ddp.manual_seed(1)
    local gpt = ddp.models.gpt2({ vocab_size = 11, n_positions = 6, n_embd = 8, n_head = 2, n_layer = 1 })
    gpt = nn.DDP(gpt:to(dist.device(), "float64"))
    local ids = place(ddp.randint(1, 11, { 5, 4 }))
    local mask = place(ddp.arange(4):ge(ddp.randint(1, 3, { 5, 1 })))
    F.cross_entropy(gpt(ids, { attention_mask = mask }):flatten(1, 2), ids:flatten()):backward()
    local texts =
      gpt:generate(ids, { max_new_tokens = 4, top_k = 5, top_p = 0.9, attention_mask = mask, eos_token_id = 3 })

    local layers = nn.Sequential(nn.ActNorm(), nn.SyncBatchNorm(2), nn.MinibatchStdDev()):to(dist.device(), "float64")
    local normed = layers(place(ddp.randn(5, 2, 3, { dtype = "float64" })))
    return { gpt.transformer.wte.weight.grad, texts, gpt:generate(ids), normed, layers:state_dict() }
  end
  local expected, actual = dist.solo(run, ddp.clone), run(dist.split)
  on_ranks.assert_close(actual, expected, 1e-10, { zero = 1e-12 })
  assert(actual[2].split_dim == 1 and dist.stats().gathers == 0)

  local tiny = ddp.models.gpt2({ pretrained = "spec/models/fixtures/tiny" })
  local sizes = { pretrained = dist.rank() == 0 and "spec/models/fixtures/tiny" }
  for _, key in ipairs({ "vocab_size", "n_positions", "n_embd", "n_layer", "n_head" }) do
    sizes[key] = tiny.config[key]
  end
  local ids, read_by_first_rank = ddp.arange(6):view(3, 2), nn.DDP(ddp.models.gpt2(sizes))
  on_ranks.assert_close(read_by_first_rank(dist.split(ids)), tiny(ids), 1e-4)

  if dist.device() == "cpu" then
    local resnet, images = ddp.models.resnet18(3), ddp.randn(5, 3, 40, 40)
    on_ranks.assert_close_to_largest(resnet(dist.split(images)), resnet(images), 1e-3)
    assert(dist.stats().gathers == 0)
  end
end

describe("on split tensors", function()
  it("the tools write and show what they do for the whole", function()
    process.with_folder({}, function(folder)
      local output = ranks.run(3, use_tools, { values = { folder } })
      for _, run in ipairs({ "", "/several_a", "/several_b" }) do
        local function events(kind)
          local file = require("pl.dir").getfiles(folder .. "/" .. kind .. run)[1]
          local bytes = read(file, true)
          return bytes:sub(bytes:find("brain.Event:2", 1, true) + 60)
        end
        assert(events("split") == events("whole"), "the events differ")
      end
      assert.same({ { 1, 5 } }, event_files.curve(folder .. "/split/several_b", "several"))
      assert(read(folder .. "/split.png", true) == read(folder .. "/whole.png", true), "the pictures differ")
      assert.matches(
        "split  1/1 [^\n]*first 2.5000  second 3.5000\nsplit\t{1, 2, 3, 4} [^\n]*split along 1%]\tnil\n",
        output
      )
      assert.matches("gathered [^\n]*\n  {%d+, %d+} for matmul +1 [^\n]*split_tools_spec.lua:%d+", output)
    end)
  end)

  it("the library's models give one process's results, and gather nothing", function()
    ranks.run(3, use_models)
  end)

  it("the prompt shows values once, and goes on after a read on one rank", function()
    local lines = {
      "local x = dist.split(ddp.arange(5):float())",
      "x",
      "{ b = x * 2, a = x:gt(2) }",
      "x:mean():item(), #x, #data.share(x) > 1",
      "if dist.rank() == 0 then print(x) end",
      "help(x)",
      "x[4]:item() + dist.sum(x):item()",
    }
    local result = process.run_command(
      { require("spec.support").executable, "-n", "2", "--device", "cpu", "-i" },
      { stdin = table.concat(lines, "\n") .. "\n" }
    )
    local output = result.stdout .. result.stderr
    for _, text in ipairs({
      "{1, 2, 3, 4, 5} [float32 {5}, split along 1]\n",
      "b = { 2,  4,  6,  8, 10} [",
      "3\t5\ttrue\n",
      "data.share",
      "19\n",
    }) do
      assert.truthy(output:find(text, 1, true), text .. " is not in:\n" .. output)
    end
    assert.falsy(output:find("rank 1: "), output)
  end)
end)
