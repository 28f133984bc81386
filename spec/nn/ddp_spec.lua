local ranks = require("spec.support.ranks")

local nn = require("ddp").nn

describe("nn.DDP", function()
  it("stands in for its module", function()
    local Net = nn.Module:extend("Net")
    function Net:init()
      self.layer = nn.Linear(2, 2)
    end
    function Net:forward(x, offset)
      return x + offset, self
    end
    function Net:remember(state)
      self.state = state
    end
    local module = Net()
    local model = nn.DistributedDataParallel(module)
    assert.is_true(rawequal(model.module, module))
    local output, receiver = model(1, 2)
    assert.is_true(output == 3 and rawequal(receiver, module))
    model:remember(5)
    assert.equal(5, module.state)
    model.state = nil
    assert.is_nil(module.state)
    model:eval()
    assert.is_false(module.layer.training)
    ranks.assert_close(
      model:state_dict(),
      { ["layer.weight"] = module.layer.weight, ["layer.bias"] = module.layer.bias }
    )
    assert.matches("^DDP%(\n  %(module%): Net", tostring(model))
  end)

  it("refuses bad arguments", function()
    ranks.assert_raises(function()
      nn.DDP({})
    end, "nn.DDP: module must be a module")
    ranks.assert_raises(function()
      nn.DDP(nn.ReLU(), { bucket_cap_mb = -1 })
    end, "bucket_cap_mb", "-1")
    ranks.assert_raises(function()
      nn.DDP(nn.ReLU(), { find_unused_parameters = true })
    end, "find_unused_parameters")
    ranks.assert_raises(function()
      nn.DDP(nn.ReLU()).module = nn.ReLU()
    end, "cannot be replaced")
  end)

  it("gives every rank rank 0's parameters and shared buffers", function()
    ranks.run(2, function(ddp, on)
      local module = on.scalars({ w = on.pick(1, 2) })
      module.turned = ddp.nn.Parameter((ddp.tensor({ { 1, 2 }, { 3, 4 } }) * on.pick(1, 9)):t())
      module.shared = ddp.nn.Buffer(ddp.tensor(on.pick(3, 4)))
      module.own = ddp.nn.Buffer(ddp.tensor(on.pick(5, 6)), { sync = "none" })
      local expected = { w = 1, turned = { { 1, 3 }, { 2, 4 } }, shared = 3, own = on.pick(5, 6) }
      on.assert_close(ddp.nn.DDP(module):state_dict(), expected)
      ddp.nn.DDP(ddp.nn.ReLU())
    end)
  end)

  it("names on every rank what differs between the models", function()
    ranks.run(3, function(ddp, on)
      local Linear = ddp.nn.Linear
      local function check(module, text, options)
        on.assert_raises(function()
          ddp.nn.DDP(module, options)
        end, text)
      end
      local place = " parameter on " .. ddp.zeros({ 1 }).device:match("^%a+") .. " on rank "
      check(
        Linear(2, on.pick(3, 3, 4)),
        "weight is a float32 {3, 2}" .. place .. "0, but a float32 {4, 2}" .. place .. 2
      )
      check(Linear(2, 3):to(on.pick("float32", "float64", "float32")), "but a float64 {3, 2} parameter")
      check(Linear(2, 3, { bias = on.pick(true, false, true) }), "but missing on rank 1")
      check(Linear(2, 3, { bias = on.pick(false, false, true) }), "bias is missing on rank 0")
      check(Linear(2, 3), "rank 1 has another bucket_cap_mb", { bucket_cap_mb = on.pick(1, 2, 1) })
      local module = on.scalars({})
      module[on.pick("a", "b", "a")] = Linear(1, 1)
      module[on.pick("b", "a", "b")] = Linear(1, 1)
      check(module, "rank 0 has a.weight where rank 1 has b.weight")
    end)
  end)
end)
