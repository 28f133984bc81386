local ddp = require("ddp")
local help = require("ddp.tools.repl.help")
local process = require("spec.support.process")

local nn, F = ddp.nn, ddp.nn.functional

--- Asserts that the help on a value holds each text, however its lines are broken.
local function assert_says(value, ...)
  local page = help.text(value):gsub("%s+", " ")
  for _, text in ipairs({ ... }) do
    assert(page:find(text, 1, true), ("%q is not in: %s"):format(text, page))
  end
end

describe("help", function()
  it("describes an operator under each of its names", function()
    assert_says(F.conv2d, "F.conv2d(input, weight, bias?, stride = 1,", "Slides filters")
    assert_says(ddp.ones(1).softmax, "x:softmax(dim", "ddp.softmax(input, dim", "F.softmax(input, dim")
    assert_says(F.mse_loss, 'reduction = "mean"', '"global_mean"')
  end)

  it("describes a layer by its class, an instance or a method", function()
    local call = "nn.Linear(in_features, out_features, bias = true, device?, dtype?)"
    assert_says(nn.Linear, call, ":forward(x)", "x: shape (..., in_features)", ":reset_parameters()", "state_dict")
    assert_says(nn.Linear(3, 2), call, "weight parameter: float32 tensor {2, 3}")
    assert_says(nn.BatchNorm2d, "nn.BatchNorm2d(num_features, eps = 1e-5,", "(N, C, H, W)", "running statistics")
    assert_says(nn.LSTM(1, 1).forward, "LSTM:forward(input, hx?)")
    assert_says(nn.ReLU().train, "Module:train(mode = true)")
  end)

  it("describes the library's objects by what made them", function()
    local optimizer = ddp.optim.AdamW(nn.Linear(1, 1):parameters())
    assert_says(optimizer, "optim.AdamW(params, lr = 1e-3, betas = { 0.9, 0.999 }, eps", ":zero_grad(", "param_groups")
    assert_says(optimizer.step, "Optimizer:step(closure?)")
    assert_says(ddp.optim.lr_scheduler.StepLR(optimizer, 2), "StepLR(optimizer, step_size, gamma = 0.1,", ":step()")
    assert_says(ddp.data.Loader(ddp.data.TensorDataset(ddp.ones(2))), "global_batch_size?", ":batches()")
    assert_says(ddp.data.read_csv, "skip_rows: how many lines")
    assert_says(ddp.ones(2, 3), "float32 tensor {2, 3}", "requires_grad", "logsumexp")
  end)

  it("lists a table, with a line for each name", function()
    assert.matches("\n  world_size +How many ranks", help.text(ddp.dist))
    assert.matches("\n  Conv2d +Slides", help.text(nn))
    assert.matches("\n  optim +Optimisers", help.text())
    assert_says({ rate = 0.5, step = ddp.time }, "rate 0.5", "step Seconds")
  end)

  it("finds names, and suggests near ones", function()
    assert.equal(help.text(F.conv2d), help.text("conv2d"))
    for _, name in ipairs({ "Linear", "nn.Linear", "ddp.nn.Linear" }) do
      assert.equal(help.text(nn.Linear), help.text(name))
    end
    assert_says("sum", "x:sum(", "dist.sum(")
    assert_says("step", "Optimizer:step(", "Scheduler:step(")
    assert_says("optim.SGD:step", "Optimizer:step(")
    assert_says("nn.Linear:forward", "Linear:forward(x)")
    assert_says("nn.Linaer", "Nothing is named", "nn.Linear")
    assert_says("batchnorm", "F.batch_norm", "nn.BatchNorm2d")
  end)

  it("has an answer for any value, and runs none of its code", function()
    local function refuse()
      error("help ran the user's code")
    end
    local trap = setmetatable({}, { __index = refuse, __call = refuse, __tostring = refuse, __len = refuse })
    trap.itself = trap
    local hidden = setmetatable({}, { __metatable = false })
    for _, value in ipairs({
      trap,
      hidden,
      "",
      ".",
      "%",
      "a.",
      ":a",
      1,
      0 / 0,
      true,
      print,
      io.stdout,
      require("ffi").new("int"),
      _G,
      {},
    }) do
      assert.matches("%S", help.text(value))
    end
    assert_says(nil, "nil")
  end)

  it("shows the user's own comments, through hooks and the wrapper, as the file is now", function()
    local source = [[
      local nn = require("ddp").nn

      --- Scores sentences.
      local Net = nn.Module:extend("Net")

      ---@param width integer of the hidden state
      function Net:init(width, depth)
        self.head = nn.Linear(width, 1)
      end

      --- Turns tokens
      --- into vectors.
      ---@param mask table? what to skip
      function Net:embed(tokens, mask) end

      --- Adds up.
      local function total(first, ...) end
      return Net, total]]
    process.with_folder({ ["net.lua"] = source }, function(folder)
      local Net, total = dofile(folder .. "/net.lua")
      local model = nn.DDP(Net(2))
      model:register_forward_hook(function() end)
      assert_says(Net, "Net(width, depth)", "Scores sentences.", "width: of the hidden state", ":embed(tokens, mask?)")
      assert_says(model, "Scores sentences.", "no_sync", "head module: Linear")
      assert_says(model.embed, "Net:embed(tokens, mask?)", "Turns tokens into vectors.", "net.lua:14")
      assert_says(Net:extend("Wide"), "Wide(width, depth)", ":embed(")
      assert_says(total, "total(first, ...)", "Adds up.")
      os.remove(folder .. "/net.lua")
      assert_says(model.embed, "(tokens, mask)")
    end)
    assert_says(loadstring("--- Doubles.\nreturn function(n) end")(), "(n)", "Doubles.")
  end)
end)
