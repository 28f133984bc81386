local completion = require("ddp.tools.repl.completion")
local ddp = require("ddp")
local process = require("spec.support.process")

local nn = ddp.nn

describe("completion", function()
  local Net = nn.Module:extend("Net")
  function Net:init()
    self.body = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    self.emb_size, self._secret = 3, 1
  end
  function Net.embed() end

  local environment = setmetatable({
    ddp = ddp,
    model = Net(),
    wrapped = nn.DDP(Net()),
    x = ddp.ones(2),
    word = "text",
    index = 2,
    config = { ["end"] = 1, ["two words"] = 2, rate = 3, nested = { { deep = true } }, [5] = 4 },
  }, { __index = setmetatable({ models_seen = 1 }, { __index = { print = print } }) })

  local function words(line)
    return table.concat(select(2, completion.candidates(line, environment)), " ")
  end

  it("says where the word begins", function()
    for line, start in pairs({ [""] = 1, p = 1, ["y = model.bo"] = 11, ["f(x, "] = 6, ["x:"] = 3, ["'é'..wo"] = 7 }) do
      assert.equal(start, (completion.candidates(line, environment)), line)
    end
  end)

  for line, expected in pairs({
    ["mod"] = "model models_seen",
    ["pri"] = "print",
    ["for i = 1, 2 do whi"] = "while",
    ["word .. wo"] = "word",
    ["config."] = "nested rate",
    ['config["nested"][1].'] = "deep",
    ["print((config).ra"] = "rate",
    ["config . ra"] = "rate",
    ["word:up"] = "upper",
    ['("a"):re'] = "rep reverse",
    ["ddp.testing."] = "check_distributed gradcheck",
    ["ddp.nn.ConvT"] = "ConvTranspose1d ConvTranspose2d ConvTranspose3d",
    ["ddp.nn.functional.conv_t"] = "conv_transpose1d conv_transpose2d conv_transpose3d",
    ["ddp.zeros"] = "zeros zeros_like",
    ["ddp.optim.lr_scheduler.St"] = "StepLR",
    ["ddp.nn.Module:ext"] = "extend extra_repr",
    ["x.d"] = "data device dtype",
    ["x:argm"] = "argmax argmin",
    ["x.grad:nor"] = "norm normal_",
    ["x[1]:sum():ite"] = "item",
    ["ddp.randn(2, f(3)).sha"] = "shape",
    ["x.dtype:up"] = "upper",
    ["model.emb"] = "emb_size embed",
    ["model:emb"] = "embed",
    ["model:named_p"] = "named_parameters",
    ["model._"] = "_secret",
    ["model.body[1].we"] = "weight",
    ["model.body[index].running_"] = "running_mean running_var",
    ["model.body[-1].weight:mea"] = "mean",
    ["wrapped:no"] = "no_sync",
    ["wrapped:emb"] = "embed",
    ["wrapped.module.body[1].bi"] = "bias",
    ["wrapped.body[2].bi"] = "bias",
  }) do
    it("completes " .. line, function()
      assert.equal(expected, words(line))
    end)
  end

  it("hides private names until they are asked for", function()
    assert.truthy(words("model."):find("emb_size"))
    assert.falsy(words("model."):find("_secret"))
  end)

  it("offers nothing where it cannot tell, and never raises", function()
    local lines = { "'mod", '"a\\"mod', "[[mod", "-- mod", "1.", "12", ".", ":", ").", "].", "config[].", "missing.a." }
    for _, line in ipairs({ "model.body[0].", "model.body[1 + 1].", "x:chunk(2):su", "model(x):", unpack(lines) }) do
      assert.equal("", words(line), line)
    end
  end)

  it("runs none of the user's code", function()
    local calls = 0
    local function count()
      calls = calls + 1
    end
    local trap = setmetatable({ plain = 1 }, { __index = count, __call = count, __pairs = count, __eq = count })
    local scope = setmetatable({ trap = trap, count = count }, { __index = count })
    for _, line in ipairs({ "trap.a.", "trap:", "trap[1].", "trap().", "count():", "missing.", "trap[trap].", "t" }) do
      completion.candidates(line, scope)
    end
    assert.same({ "plain" }, select(2, completion.candidates("trap.", scope)))
    assert.equal(0, calls)
  end)

  it("makes no collective on one of two ranks, as help does not", function()
    local code = [[
      local ddp = require("ddp")
      model = ddp.nn.DDP(ddp.nn.Sequential(ddp.nn.Linear(2, 2)))
      model.extras = {}
      model.extras[1] = ddp.nn.Linear(2, 2) -- The wrapper has yet to notice it.
      local before = ddp.dist.stats().collectives
      if ddp.dist.rank() == 0 then
        for _, line in ipairs({ "model:", "model.reset_parameters.", "model[1].weight.grad:", "model.extras[1]." }) do
          require("ddp.tools.repl.completion").candidates(line, _G)
        end
        ddp.help(model)
        print("collectives", ddp.dist.stats().collectives - before)
      end
      model:parameters()]]
    assert.matches("collectives\t0", process.assert_succeeded(process.run_code(code, { ranks = 2, device = "cpu" })))
  end)
end)
