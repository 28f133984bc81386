local ddp = require("ddp")
local device = require("spec.support").device
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")

local nn, optim = ddp.nn, ddp.optim

--- Minimises Rosenbrock's function of three numbers, which lie in two parameters.
local function rosenbrock(steps, options, sign)
  local first = nn.Parameter(ddp.tensor({ -1.2, 1 }, "float64", device))
  local second = nn.Parameter(ddp.tensor({ { 0.5 } }, "float64", device))
  local optimizer, calls = optim.LBFGS({ first, second }, options), 0
  for _ = 1, steps do
    optimizer:step(function()
      calls = calls + 1
      optimizer:zero_grad()
      local x = ddp.cat({ first, second[1] })
      local head, tail = x[{ { 1, 2 } }], x[{ { 2, 3 } }]
      local loss = (100 * (tail - head ^ 2) ^ 2 + (1 - head) ^ 2):sum() * (sign or 1)
      loss:backward()
      return loss
    end)
  end
  return { calls, first[1]:item(), first[2]:item(), second:item() }
end

describe("LBFGS", function()
  it("calls its closure as often as PyTorch's, and ends where that does", function()
    local WOLFE = "strong_wolfe"
    for _, case in ipairs({
      { 2, { lr = 0.3, max_iter = 6 }, { 12, -0.9043778971, 0.8227594255, 0.6740081483 } },
      { 3, { lr = 0.5, max_eval = 4 }, { 12, -0.8912942644, 0.8058293311, 0.6547507918 } },
      { 2, { max_iter = 8, line_search_fn = WOLFE }, { 20, -0.4252483469, 0.1786576474, 0.02924901099 } },
      { 3, { lr = 30, max_iter = 5, line_search_fn = WOLFE }, { 19, -0.7071106835, 0.4901812268, 0.2117550862 } },
      {
        2,
        { lr = 0.01, max_iter = 9, history_size = 2, line_search_fn = WOLFE },
        { 23, -0.8958895857, 0.8167818572, 0.6717793815 },
      },
    }) do
      tensors.assert_close(rosenbrock(case[1], case[2]), case[3], 1e-7)
    end
    local maximised = rosenbrock(2, { max_iter = 8, line_search_fn = WOLFE, maximize = true }, -1)
    tensors.assert_close(maximised, { 20, -0.4252483469, 0.1786576474, 0.02924901099 }, 1e-7)
  end)

  it("keeps its history when the model is converted", function()
    local model = nn.ParameterList({ ddp.tensor({ 1, 2 }, "float32", device) })
    local optimizer = optim.LBFGS(model:parameters(), { max_iter = 1 })
    local function closure()
      optimizer:zero_grad()
      local loss = model[1]:square():sum()
      loss:backward()
      return loss
    end
    optimizer:step(closure)
    model:double()
    optimizer:step(closure)
    assert.is_true(model[1]:norm():item() < 1e-5)
  end)

  it("says what does not suit it", function()
    local x, y = nn.Parameter(ddp.ones(1)), nn.Parameter(ddp.ones(1))
    for text, call in pairs({
      ["closure must be"] = { optim.LBFGS({ x }) },
      ["what the closure returns must be the loss"] = { optim.LBFGS({ x }), function() end },
      ["parameter groups must be 1"] = { optim.LBFGS({ { params = { x } }, { params = { y } } }), os.clock },
      ['not "bfloat16"'] = { optim.LBFGS({ nn.Parameter(ddp.ones(1):bfloat16()) }), os.clock },
    }) do
      tensors.assert_raises(function()
        call[1]:step(call[2])
      end, text)
    end
  end)

  it("equals one process on three ranks, under no_sync and across a resume, or stops", function()
    local path = os.tmpname()
    finally(function()
      os.remove(path)
    end)
    ranks.run(3, function(ddp, on, file) -- luacheck: ignore 431
      local dist = ddp.dist
      local x = ddp.arange(14):view(7, 2):to(dist.device(), "float64"):sin()
      local function new_run()
        ddp.manual_seed(1)
        local model = ddp.nn.DDP(ddp.nn.Bilinear(2, 2, 2):to(dist.device(), "float64"))
        local options = { max_iter = 3, line_search_fn = "strong_wolfe" }
        return { model = model, optimizer = ddp.optim.LBFGS(model:parameters(), options) }
      end
      local function step(run, rows)
        run.optimizer:step(function()
          run.optimizer:zero_grad()
          return run.model:no_sync(function()
            local loss = (run.model(rows, rows:cos()):tanh() - rows):square():mean()
            loss:backward()
            return loss
          end)
        end)
        return run.model:state_dict()
      end
      local stopped, resumed = new_run(), new_run()
      step(stopped, dist.split(x))
      ddp.checkpoint.save(file, stopped)
      ddp.checkpoint.load(file, resumed)
      local found = step(resumed, dist.split(x))
      dist.solo(function()
        local alone = new_run()
        step(alone, x)
        on.assert_close(found, step(alone, x), 1e-9)
      end)
      local _, message = pcall(step, resumed, ddp.data.share(x))
      assert(message:find("the loss is .* on rank 0, but .* on rank 1"), message)
    end, { values = { path } })
  end)
end)
