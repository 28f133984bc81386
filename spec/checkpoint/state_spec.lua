local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local checkpoint, nn, optim = ddp.checkpoint, ddp.nn, ddp.optim
local assert_close, assert_raises = tensors.assert_close, tensors.assert_raises

local path = os.tmpname()

--- Returns what `action` writes to standard error.
local function warnings_of(action)
  local original, file = io.stderr, io.tmpfile()
  rawset(io, "stderr", file)
  local succeeded, problem = pcall(action)
  rawset(io, "stderr", original)
  assert(succeeded, problem)
  file:seek("set")
  return file:read("*a")
end

local function class_with(init)
  local class = nn.Module:extend("Holder")
  class.init = init
  return class
end

local function refuses_load(targets, ...)
  assert_raises(function()
    checkpoint.load(path, targets)
  end, path, ...)
end

describe("a checkpoint", function()
  teardown(function()
    os.remove(path)
  end)

  it("keeps every double, byte and kind of key", function()
    local values =
      { numbers = { 5e-324, 2 ^ 53 + 2, -math.huge, 1 / 3 }, [0.5] = "", ["1"] = 2, [1] = false, [""] = {} }
    math.randomseed(1)
    for position = 1, 256 do
      values.numbers[4 + position] = (math.random() - 0.5) * 2 ^ math.random(-1070, 1020)
      values[string.char(position - 1) .. "%41"] = string.char(256 - position) .. "\\u0041"
    end
    checkpoint.save(path, values)
    assert.same(values, (checkpoint.load(path)))
  end)

  it("keeps shared references, deep nesting, layouts, and tensors whose names collide", function()
    local tensor, chain = ddp.arange(6):view(2, 3):t(), {}
    for _ = 1, 20000 do
      chain = { chain }
    end
    local values = { a = { b = tensor, c = tensor }, ["a.b"] = ddp.ones(0), __metadata__ = ddp.ones(1), chain = chain }
    checkpoint.save(path, values)
    local loaded, depth = checkpoint.load(path), 0
    assert(rawequal(loaded.a.b, loaded.a.c) and not loaded.a.b:is_contiguous())
    assert.same({ tensor:tolist(), tensor.device }, { loaded.a.b:tolist(), loaded.a.b.device })
    assert.same({ { 0 }, { 1 } }, { loaded["a.b"].shape, loaded.__metadata__.shape })
    while loaded.chain[1] do
      loaded.chain, depth = loaded.chain[1], depth + 1
    end
    assert.equal(20000, depth)
  end)

  it("names weights as PyTorch does, and leaves out gradients that a step has used", function()
    local model = nn.Sequential(nn.Linear(2, 1))
    local optimizer = optim.SGD(model:parameters(), { momentum = 0.5 })
    model(ddp.ones(1, 2)):sum():backward()
    optimizer:step()
    checkpoint.save(path, { model = model, optimizers = { optimizer } })
    local names = require("pl.tablex").keys((ddp.load(path)))
    table.sort(names)
    assert.equal(
      "checkpoint/description checkpoint/random model.0.bias model.0.weight "
        .. "optimizers.1.state.1.momentum_buffer optimizers.1.state.2.momentum_buffer",
      table.concat(names, " ")
    )
  end)

  it("restores changed fields, in place where init made them, and leaves settings alone", function()
    local Holder = class_with(function(self, rate)
      self.rate, self.gone, self.counts, self.sum = rate, 1, { calls = 0, act = math.abs }, ddp.zeros(2)
      self.meter = setmetatable({ total = 0 }, { __index = { kind = "meter" } })
      self.drop = nn.Dropout()
      self.drop.p = rate
    end)
    local old, new = Holder(0.1), Holder(0.2)
    old.gone, old.counts.calls, old.meter.total, old.first = nil, 3, 4, old.counts
    old.sum:add_(2)
    old.drop:eval()
    checkpoint.save(path, { model = old })
    local counts, window = new.counts, new.sum[1]
    assert.equal(
      "",
      warnings_of(function()
        checkpoint.load(path, { model = new })
      end)
    )
    assert.same(
      { 0.2, 0.2, false, 4, "meter" },
      { new.rate, new.drop.p, new.drop.training, new.meter.total, new.meter.kind }
    )
    assert(new.gone == nil and new.first == counts and counts.calls == 3 and counts.act == math.abs)
    assert.equal(2, window:item())
  end)

  it("undoes what a model has changed since", function()
    local model = class_with(function(self)
      self.calls, self.log, self.sum, self.gone = 0, { { 1 } }, ddp.ones(2), "here"
    end)()
    checkpoint.save(path, { model = model })
    model.calls, model.log[1][2], model.gone, model.hidden, model.cache =
      5, 2, nil, { ddp.ones(1) }, nn.Buffer(ddp.ones(1))
    model.sum:zero_()
    checkpoint.load(path, { model = model })
    assert.same({ 0, { { 1 } }, { 1, 1 }, "here" }, { model.calls, model.log, model.sum:tolist(), model.gone })
    assert(model.hidden == nil and model.cache == nil)
  end)

  it("undoes the parameters and layers that a model has gained since, but no others", function()
    local model = class_with(function(self)
      self.body, self.heads = nn.Sequential(nn.LazyLinear(2)), {}
    end)()
    local state, x = { model = model, optimizer = optim.Adam(model:parameters()) }, ddp.ones(1, 3)
    local function grow()
      model.body:append(nn.Linear(2, 2)):append(nn.Tanh())
      model.heads.first, model.scale = nn.Linear(2, 1), nn.Parameter(ddp.rand(1))
      for _ = 1, 2 do
        state.optimizer:zero_grad();
        (model.heads.first(model.body(x)) * model.scale):sum():backward()
        state.optimizer:step()
      end
      return model.heads.first(model.body(x)):item()
    end
    checkpoint.save(path, state)
    local result = grow()
    checkpoint.load(path, state)
    assert.same({ 0, 1, {} }, { #model:parameters(), #model.body, model.heads })
    assert.equal(result, grow())

    checkpoint.save(path, { model = nn.Sequential(nn.Linear(1, 1)) })
    local longer = nn.Sequential(nn.Linear(1, 1)):append(nn.Linear(1, 1))
    checkpoint.save(path .. "2", { model = longer })
    os.remove(path .. "2")
    refuses_load({ model = longer }, "lacks model.1")
  end)

  it("leaves a model in the mode that the script gave it", function()
    for _, mode in ipairs({ true, false }) do
      local old, new = nn.Sequential(nn.Dropout()), nn.Sequential(nn.Dropout())
      checkpoint.save(path, { model = old:append(nn.Dropout()):train(not mode) })
      checkpoint.load(path, { model = new:train(mode) })
      assert.same({ mode, mode, mode }, { new.training, new[1].training, new[2].training })
    end
  end)

  it("thaws what the script froze only if it loads an optimiser too", function()
    local model = nn.Linear(1, 1)
    local state = { model = model, optimizer = optim.SGD(model:parameters()) }
    checkpoint.save(path, state)
    model.weight:requires_grad_(false)
    checkpoint.load(path, { model = model })
    assert.same({ false, true }, { model.weight.requires_grad, model.bias.requires_grad })
    checkpoint.load(path, state)
    assert.is_true(model.weight.requires_grad)
  end)

  it("stores the objects that a module holds in its fields", function()
    local Counter = {}
    Counter.__index = Counter
    function Counter:state_dict()
      return { count = self.count }
    end
    function Counter:load_state_dict(state)
      self.count = state.count
    end
    local Trainer = class_with(function(self)
      self.net, self.counters, self.kind = nn.Linear(1, 1), { setmetatable({ count = 0 }, Counter) }, Counter
      self.optimizer = optim.Adam(self.net:parameters(), 0.1)
      self.scheduler = optim.lr_scheduler.StepLR(self.optimizer, 1, 0.5)
    end)
    local function step(trainer)
      trainer.optimizer:zero_grad()
      trainer.net(ddp.ones(1, 1)):square():sum():backward()
      trainer.optimizer:step()
      trainer.scheduler:step()
      return trainer.net.weight:item()
    end
    local old, new = Trainer(), Trainer()
    step(old)
    old.counters[1].count, old.late = 3, setmetatable({ count = 4 }, Counter)
    checkpoint.save(path, { model = old })
    refuses_load({ model = new }, "the state of model.late, which the model lacks")
    new.late = setmetatable({ count = 0 }, Counter)
    checkpoint.load(path, { model = new })
    assert.same({ 3, 4, step(old) }, { new.counters[1].count, new.late.count, step(new) })
  end)

  it("takes a model's list of parameters", function()
    local old, new = nn.Linear(2, 1), nn.Linear(2, 1)
    checkpoint.save(path, { parameters = old:parameters() })
    checkpoint.load(path, { parameters = new:parameters() })
    assert_close(new.weight, old.weight, 0)
  end)

  it("refuses to go on without a function that a field was given, unless the script has set it again", function()
    local old, new = nn.Identity(), nn.Identity()
    old.shape_of = function() end
    assert.matches(
      "net.shape_of has been given a function",
      warnings_of(function()
        checkpoint.save(path, { net = old })
      end)
    )
    new.shape_of = math.abs
    assert.equal(
      "",
      warnings_of(function()
        checkpoint.load(path, { net = new })
      end)
    )
    assert.equal(math.abs, new.shape_of)
    refuses_load({ net = nn.Identity() }, "net.shape_of held a function", "set it again")
    new.shape_of = false
    checkpoint.load(path, { net = new })
    assert.is_false(new.shape_of)
  end)

  it("gives its entries to an object that init did not make, once the script has put one in its place", function()
    local Meter = {}
    Meter.__index = Meter
    local function build(count)
      local net, inner = nn.Linear(1, 1), setmetatable({ sum = ddp.full({ 2 }, count) }, Meter)
      net.meters = { loss = setmetatable({ count = count, inner = inner, of = net.weight, show = print }, Meter) }
      return net
    end
    warnings_of(function()
      checkpoint.save(path, { net = build(7) })
    end)
    local new = build(0)
    local meter, inner = new.meters.loss, new.meters.loss.inner
    meter.inner = nil
    refuses_load({ net = new }, "net.meters.loss.inner held an object")
    refuses_load({ net = nn.Linear(1, 1) }, "net.meters.loss held an object")
    meter.inner = inner
    checkpoint.load(path, { net = new })
    assert.is_true(new.meters.loss == meter and meter.inner == inner and getmetatable(meter) == Meter)
    assert.same({ 7, { 7, 7 }, new.weight.id, print }, { meter.count, inner.sum:tolist(), meter.of.id, meter.show })
  end)

  it("refuses to go on with init's function in a field that had been given another", function()
    local Activation = class_with(function(self)
      self.act = math.abs
    end)
    local old = Activation()
    old.act = math.floor
    warnings_of(function()
      checkpoint.save(path, { net = old })
    end)
    refuses_load({ net = Activation() }, "net.act had been given a function")
    checkpoint.load(path, { net = old })
  end)

  it("makes again the layers that were added, with a group of their own", function()
    local function build()
      local model = nn.Sequential(nn.Linear(3, 4))
      return { model = model, optimizer = optim.Adam({ model[1].weight }) }
    end
    local old, new, x = build(), build(), ddp.randn(2, 2, 3)
    old.model:append(nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.ActNorm(), nn.GELU(), nn.LazyLinear(2)))
    old.model:append(nn.GRU(2, 2))
    old.model(x):sum():backward()
    old.optimizer:add_param_group({ params = old.model[2]:parameters(), lr = 0.5 })
    old.optimizer:step()
    old.model[1].bias:requires_grad_(false)
    checkpoint.save(path, old)
    checkpoint.load(path, new)
    for _, state in ipairs({ old, new }) do
      state.optimizer:zero_grad()
      state.model(x):sum():backward()
      state.optimizer:step()
    end
    assert.equal(tostring(old.model), tostring(new.model))
    assert.is_false(new.model[1].bias.requires_grad)
    assert_close(new.model(x), old.model(x), 0)
  end)

  it("restores a tensor that is trained in place, and a sparse gradient", function()
    local old, scale = nn.Embedding(4, 1, { sparse = true }), nn.Parameter(ddp.full({ 1 }, 3));
    (old(ddp.tensor({ 3, 1, 3 }, "int64")) * scale):sum():backward()
    checkpoint.save(path, { model = old, scale = scale })
    local new = { model = nn.Embedding(4, 1, { sparse = true }), scale = nn.Parameter(ddp.zeros(1)) }
    checkpoint.load(path, new)
    assert(new.scale:item() == 3 and new.model.weight.grad.is_sparse)
    assert_close(new.scale.grad, scale.grad, 0)
    assert.same({ 3, 0, 6, 0 }, new.model.weight.grad:to_dense():flatten():tolist())
  end)

  it("changes nothing if any part does not fit", function()
    local function counter(count)
      return {
        count = count,
        state_dict = function(self)
          return self.count
        end,
        load_state_dict = function(self, saved)
          self.count = self.count > 0 and saved or error("no thanks")
        end,
      }
    end
    local function loader(samples)
      return ddp.data.Loader(ddp.data.TensorDataset(ddp.ones(samples)))
    end
    local old = nn.Sequential(nn.LazyLinear(1), nn.Linear(1, 1))
    old(ddp.ones(2))
    local optimizer = optim.Adam(old:parameters())
    checkpoint.save(
      path,
      { model = old, optimizer = optimizer, loader = loader(3), a = counter(1), b = counter(2), n = 1 }
    )
    local model, first = nn.Sequential(nn.LazyLinear(1), nn.Linear(1, 1)), counter(7)
    local weight = model[2].weight:item()
    refuses_load({ model = model, loader = loader(4) }, "nothing was loaded", "loader", "4, as in this data set")
    refuses_load({ model = model, optimizer = optim.SGD(model:parameters()) }, "was it saved by SGD?")
    refuses_load({ model = model, optimizer = optim.Adam({ model[2].bias }) }, "saved with 4 parameters")
    refuses_load({ model = model, a = first, b = counter(0) }, "b: ", "no thanks")
    refuses_load({ model = model, net = model }, "holds no net, but the objects {a, b, loader, model, optimizer}")
    refuses_load({ model = model, n = model }, "holds n as a plain value")
    refuses_load({ loader = model }, "loader is a module here")
    refuses_load({ model = nn.Sequential(nn.LazyLinear(1), nn.Linear(1, 2)) }, "model.1.weight", "{1, 1}", "{2, 1}")
    refuses_load({ model = nn.Sequential(nn.LazyLinear(1)) }, "the Linear model.1, which the model lacks")
    refuses_load({ model = nn.Sequential(model[1], model[2], nn.Linear(1, 1)) }, "lacks model.2")
    assert.same({ 2, weight, 7 }, { #model:parameters(), model[2].weight:item(), first.count })
  end)

  it("refuses what it cannot store, and keeps the old file", function()
    checkpoint.save(path, { step = 1 })
    for text, state in pairs({
      ["a.b is a function"] = { a = { b = print } },
      ["a has a table as a key"] = { a = { [{}] = 1 } },
      ["a is a table with a metatable"] = { a = setmetatable({}, {}) },
      ["such as { model = model }"] = nn.ReLU(),
    }) do
      assert_raises(function()
        checkpoint.save(path, state)
      end, "checkpoint.save: ", text)
    end
    assert.same({ step = 1 }, (checkpoint.load(path)))
    assert.same({ true, false }, { checkpoint.exists(path), checkpoint.exists(path .. "/none") })
  end)

  it("gives advice on a weights file and on a later version", function()
    ddp.save(path, { weight = ddp.ones(1) })
    refuses_load({}, "is no checkpoint", "load_state_dict")
    ddp.save(path, { weight = ddp.ones(1) }, { metadata = { ["ddp.checkpoint.version"] = "2" } })
    refuses_load({}, "format version 2", "newer ddp-lua")
  end)

  it("is recognised when it is taken for a weights file", function()
    local model = nn.Linear(1, 1)
    checkpoint.save(path, { model = model })
    assert_raises(function()
      model:load_state_dict(ddp.load(path))
    end, "This is a checkpoint", "ddp.checkpoint.load")
  end)

  it("notices a changed bit", function()
    checkpoint.save(path, { weight = ddp.ones(100) })
    local utils = require("pl.utils")
    local bytes = utils.readfile(path, true)
    utils.writefile(path, bytes:sub(1, -2) .. string.char(bit.bxor(bytes:byte(-1), 1)), true)
    refuses_load({}, "checksum")
    utils.writefile(path, (bytes:gsub("ddp_checksum", "ddp_checksun")), true)
    refuses_load({}, "checksum")
  end)

  it("names the file when its description makes no sense", function()
    local function build()
      local model = nn.Sequential(nn.LazyLinear(1), nn.BatchNorm1d(1))
      return { model = model, optimizer = optim.Adam(model:parameters()) }
    end
    local old = build()
    old.model(ddp.ones(2, 2)):sum():backward()
    checkpoint.save(path, old)
    local stored, metadata = ddp.load(path)
    local json = string.char(unpack(stored["checkpoint/description"]:tolist()))
    local function write(text)
      stored["checkpoint/description"] = ddp.tensor({ text:byte(1, -1) }, "uint8")
      local kept = { ["ddp.checkpoint.version"] = "1", ["ddp.checkpoint.ranks"] = metadata["ddp.checkpoint.ranks"] }
      ddp.save(path, stored, { metadata = kept, checksum = true })
    end
    for _, text in ipairs({
      "[",
      "{}",
      "[1]",
      "[{}]",
      '[{"a":1}]',
      '[{"true":"@2"}]',
      '[{"true":"$1"}]',
      '[{"#nan":"#1"}]',
    }) do
      write(text)
      refuses_load(build(), "is damaged")
    end
    -- Each value in turn becomes another.
    local others, count = { "@1", "#0", "'x", "@9", "true" }, 0
    for first, last in json:gmatch(':"()[^"]*()"') do
      count = count + 1
      write(json:sub(1, first - 1) .. others[count % #others + 1] .. json:sub(last))
      local succeeded, problem = pcall(checkpoint.load, path, build())
      assert(succeeded or (problem:find(path, 1, true) and not problem:find("attempt to")), problem)
    end
    assert(count > 50)
  end)
end)
