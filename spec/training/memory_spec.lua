local process = require("spec.support.process")

local PEAK_MEGABYTES = [[
local function peak_megabytes()
  return io.open("/proc/self/status"):read("*a"):match("VmHWM:%s*(%d+)") / 1024
end
]]

local function numbers_printed_by(code)
  local output =
    process.assert_succeeded(process.run_code(PEAK_MEGABYTES .. code, { device = "cpu", flags = { "--threads", 1 } }))
  local first, second = output:match("^(%S+)\t(%S+)\n$")
  return tonumber(first), tonumber(second)
end

describe("memory, with no call of collectgarbage,", function()
  it("peaks under 250 MB over 8 GB of 1 MB temporaries", function()
    local peak, last = numbers_printed_by([[
      local x = require("ddp").zeros(2 ^ 18)
      for _ = 1, 8192 do
        x = x + 1
      end
      print(peak_megabytes(), x:mean():item())
    ]])
    assert.near(8192, last, 0.01)
    assert.is_true(peak < 250, peak .. " MB")
  end)

  it("stays flat over 10,000 temporaries of 80 KB", function()
    local early, late = numbers_printed_by([[
      local x = require("ddp").zeros(20000)
      local function churn(count)
        for _ = 1, count do
          x = x + 1
        end
        return peak_megabytes()
      end
      print(churn(2500), churn(7500))
    ]])
    assert.is_true(late < early + 10, ("from %.0f to %.0f MB"):format(early, late))
  end)

  it("follows the live tensors beside a Lua data set of 320 MB", function()
    local heap, tensors = numbers_printed_by([[
      local ddp = require("ddp")
      local nn, samples = ddp.nn, {}
      collectgarbage("stop")
      while collectgarbage("count") < 320 * 1024 do
        samples[#samples + 1] = { id = #samples, tokens = require("table.new")(100, 0) }
      end
      collectgarbage("restart")
      local model = nn.Sequential(nn.Linear(4, 1024), nn.ReLU(), nn.Tanh(), nn.Linear(1024, 4))
      local optimizer, state = ddp.optim.SGD(model:parameters(), { lr = 0.01 }), {}
      for step = 1, 60 do
        optimizer:zero_grad()
        state.hidden = ddp.ones(2 ^ 20) * step
        local loss = model(ddp.ones(2048, 4)):pow(2):mean()
        loss:backward()
        optimizer:step()
        samples[step].loss = loss:item()
      end
      print(collectgarbage("count") / 1024, ddp.memory_stats().peak_reserved_bytes / 2 ^ 20)
    ]])
    assert.is_true(heap > 300, heap .. " MB")
    assert.is_true(tensors < 150, tensors .. " MB")
  end)

  it("peaks no higher when the length of a GPT's sequences varies", function()
    local fixed, varied = numbers_printed_by([[
      local ddp = require("ddp")
      ddp.manual_seed(3)
      local model = ddp.models.gpt2({ n_layer = 2, n_embd = 32, n_head = 1, vocab_size = 1000, n_positions = 256 })
      local optimizer = ddp.optim.AdamW(model:parameters())
      local function train(steps, shortest)
        for _ = 1, steps do
          local ids = ddp.randint(1, 1000, { 16, math.random(shortest, 256) })
          optimizer:zero_grad()
          ddp.nn.functional.cross_entropy(model(ids):flatten(1, 2), ids:flatten()):backward()
          optimizer:step()
        end
        return peak_megabytes()
      end
      print(train(3, 256), train(30, 32))
    ]])
    assert.is_true(varied < 1.15 * fixed, ("%.0f against %.0f MB"):format(varied, fixed))
  end)
end)

describe("a collection", function()
  it("frees the tensors of files, copies and dropped models, which compiled loops went through", function()
    process.with_folder({}, function(folder)
      local code = [[
        local ddp = require("ddp")
        local function trained()
          local model = ddp.nn.Sequential()
          for _ = 1, 100 do
            model:append(ddp.nn.Linear(8, 8))
          end
          local optimizer = ddp.optim.AdamW(model:parameters())
          ddp.nn.DDP(model)(ddp.ones(1, 8)):sum():backward()
          optimizer:step()
          optimizer:zero_grad()
          return { model = model, optimizer = optimizer }
        end
        local function live_bytes()
          collectgarbage()
          collectgarbage()
          return ddp.memory_stats().allocated_bytes
        end
        local run = trained()
        local before = live_bytes()
        for name, action in pairs({
          weights = function()
            ddp.save(arg[1] .. "/weights", run.model:state_dict())
            run.model:load_state_dict(ddp.load(arg[1] .. "/weights"))
          end,
          checkpoint = function()
            ddp.checkpoint.save(arg[1] .. "/checkpoint", run)
            ddp.checkpoint.load(arg[1] .. "/checkpoint", run)
          end,
          copy = function()
            ddp.deepcopy(run.model)
          end,
          model = trained,
        }) do
          action()
          assert(live_bytes() == before, ("%s left %d bytes"):format(name, live_bytes() - before))
        end
      ]]
      process.assert_succeeded(process.run_code(code, { device = "cpu", arguments = { folder } }))
    end)
  end)

  it("frees what a trace of the script's own closure keeps, before it reports that memory ran out", function()
    local code = [[
      local ddp = require("ddp")
      ddp.set_memory_limit(10 * 2 ^ 20)
      local function count_in(tensors)
        local function size()
          return tensors[1]:numel()
        end
        for _ = 1, 1000 do
          size()
        end
      end
      count_in({ ddp.empty(2 ^ 21) })
      ddp.empty(2 ^ 21)
    ]]
    process.assert_succeeded(process.run_code(code, { device = "cpu" }))
  end)
end)

describe("layers that keep one config of 200,000 entries", function()
  it("share one record of how it was, also inside tables of their own", function()
    local config, added = numbers_printed_by([[
      local nn = require("ddp").nn
      local function heap_megabytes()
        collectgarbage()
        return collectgarbage("count") / 1024
      end
      local Layer = nn.Module:extend("Layer")
      function Layer:init(config, place)
        self.config, self.options = config, { place = place, vocabulary = config.vocabulary }
      end
      local config, model, at_first = { vocabulary = {} }, nn.Sequential(), heap_megabytes()
      for id = 1, 200000 do
        config.vocabulary["token " .. id] = id
      end
      local with_config = heap_megabytes()
      for place = 1, 12 do
        model:append(Layer(config, place))
      end
      print(with_config - at_first, heap_megabytes() - with_config)
    ]])
    assert.is_true(added < config / 2, ("%.1f MB beside %.1f"):format(added, config))
  end)

  it("each notice a change since their own init", function()
    local init_snapshot, nn = require("ddp.nn.init_snapshot"), require("ddp").nn
    local Layer = nn.Module:extend("Layer")
    function Layer:init(config)
      self.config = config
    end
    local config = { sizes = {} }
    for place = 1, 100 do
      config.sizes[place] = { place }
    end
    local function has_changed(layer)
      return init_snapshot.has_changed(getmetatable(layer), "config", config)
    end
    local first, second = Layer(config), Layer(config)
    assert.same({ false, false }, { has_changed(first), has_changed(second) })
    config.sizes[70].extra = true
    local third = Layer(config)
    assert.same({ true, true, false }, { has_changed(first), has_changed(second), has_changed(third) })
    config.sizes[70].extra = nil
    assert.same({ false, false, true }, { has_changed(first), has_changed(second), has_changed(third) })
  end)
end)
