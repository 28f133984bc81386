local ddp = require("ddp")
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")

local nn = ddp.nn

local function quiet_summary(...)
  local printing = stub(ddp.dist, "print")
  finally(function()
    printing:revert()
  end)
  return ddp.summary(...)
end

describe("ddp.summary", function()
  it("lists nested, shared, tied, frozen and unused layers with their outputs", function()
    local Net = nn.Module:extend("Net")
    function Net:init()
      self.embedding = nn.Embedding(300, 4)
      self.body = nn.Sequential(nn.Linear(4, 4))
      self.lstm = nn.LSTM(4, 4):requires_grad_(false)
      self.head = nn.Linear(4, 300, false)
      self.head.weight = self.embedding.weight
      self.spare = nn.BatchNorm1d(4)
      self.again = self.body
    end
    function Net:forward(tokens)
      local y = self.lstm(self.body(self.body(self.embedding(tokens))))
      return self.head(y), { last = self.head(y[1]) }
    end
    local expected = [[
Layer        Class        Output                             Parameters
---------------------------------------------------------------------------------------------------
(model)      Net          {5, 2, 300}, (last = {2, 300})
  embedding  Embedding    {5, 2, 4}                               1,200
  body       Sequential   {5, 2, 4} x2
    body.0   Linear       {5, 2, 4} x2                               20
  lstm       LSTM         {5, 2, 4}, ({1, 2, 4}, {1, 2, 4})         160  frozen
  head       Linear       {5, 2, 300}                                    weight is embedding.weight
                          {2, 300}
  spare      BatchNorm1d  not called                                  8
  again      Sequential                                                  same as body
---------------------------------------------------------------------------------------------------
Parameters: 1,388 (1,228 trainable, 160 frozen), 5.4 KiB
Buffers: 9, 40 B]]
    assert.equal(expected, quiet_summary(Net(), ddp.ones({ 5, 2 }, { dtype = "int64" })).text)
  end)

  it("works without inputs, and says which parameters are yet to be made", function()
    local summary = quiet_summary(nn.Sequential(nn.Linear(3, 2), nn.LazyLinear(5)))
    assert.equal(8, summary.parameters)
    assert.matches("LazyLinear +parameters not made yet", summary.text)
    assert.not_matches("Output", summary.text)
  end)

  it("leaves no trace, whether the model returns or raises", function()
    local Net = nn.Module:extend("Net")
    function Net:init()
      self.layers = nn.Sequential(nn.ActNorm(3), nn.BatchNorm1d(3), nn.Dropout(), nn.LazyLinear(2))
      self.kept, self.calls = { ddp.zeros(2) }, 0
    end
    function Net:forward(x, fails)
      self.late = self.late or nn.Linear(2, 7)
      self.calls, self.kept[2] = self.calls + 1, self.kept[1]:add_(math.random())
      local y = self.late(self.layers(x:mul_(2)))
      self:eval()
      return fails and error("on purpose") or y
    end
    local function outcome(inspect)
      ddp.manual_seed(1)
      math.randomseed(1)
      local model, x = Net(), ddp.randn(4, 3)
      local pending = (model.layers[1].scale * model.layers[1].scale):sum()
      inspect(model, x)
      pending:backward()
      local state = { y = model(x):tolist(), calls = model.calls, kept = model.kept[1]:tolist() }
      for name, tensor in pairs(model:state_dict()) do
        state[name] = tensor:tolist()
      end
      return state
    end
    local untouched = outcome(function() end)
    local inspected = outcome(function(model, x)
      local summary = quiet_summary(model, x)
      assert.equal(6 + 6 + 8 + 21, summary.parameters)
      assert.matches("late +Linear +{4, 7}", summary.text)
      assert.matches("on purpose", select(2, pcall(ddp.summary, model, x, true)))
      assert.equal(4, #model:parameters())
    end)
    assert.same(untouched, inspected)
  end)

  it("refuses what is no module", function()
    tensors.assert_raises(function()
      ddp.summary(nn.Linear)
    end, "model must be a module")
  end)

  it("prints once, sends nothing, and lets one rank ask alone of a wrapped model with collectives", function()
    local output = ranks.run(2, function(library, on)
      local layers, dist = library.nn, library.dist
      local model = layers.Sequential(layers.ActNorm(3), layers.SyncBatchNorm(3), layers.LazyLinear(2))
      model = layers.DDP(model:to(dist.device()))
      local optimizer, before = library.optim.SGD(model:parameters(), { lr = 0.1 }), dist.stats().collectives
      for _ = 0, dist.rank() do
        library.summary(model, library.randn({ 4, 3 }, { device = "cpu" }))
      end
      assert(dist.stats().collectives == before)
      for _ = 1, 2 do
        model(library.randn(4, 3)):pow(2):sum():backward()
        optimizer:step()
      end
      on.assert_replicated(model.module[3].weight)
      assert(model.module[2].num_batches_tracked:item() == 2)
    end)
    assert.equal(1, select(2, output:gsub("Parameters: 20 ", "")))
  end)
end)
