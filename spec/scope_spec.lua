local ddp = require("ddp")
local tensors = require("spec.support.tensors")

local nn, assert_close, assert_raises = ddp.nn, tensors.assert_close, tensors.assert_raises

local function assert_freed(tensor)
  assert_raises(function()
    tensor:sum()
  end, "freed by ddp.scope")
end

describe("ddp.scope", function()
  it("frees what the function made, without waiting for the collector", function()
    local older, leaked = ddp.ones(2), nil
    collectgarbage()
    local before = ddp.memory_stats(older.device).allocated_bytes
    ddp.scope(function()
      leaked = ddp.ones(1000) + older[1]
    end)
    assert.are.equal(before, ddp.memory_stats(older.device).allocated_bytes)
    assert_freed(leaked)
    assert.are.equal("a freed tensor", tostring(leaked))
    assert.is_false(pcall(ddp.cat, { older, leaked }))
    assert.is_false(pcall(ddp.autograd.backward, leaked))
    assert_close(older, { 1, 1 })
  end)

  it("spares results, at any depth", function()
    local first, nothing, nested, read = ddp.scope(function(value)
      local list, captured = { inner = { ddp.tensor(2) } }, ddp.tensor(3)
      list.inner.outer = list
      return ddp.tensor(value), nil, list, function()
        return captured
      end
    end, 1)
    assert.is_nil(nothing)
    assert_close({ first, nested.inner[1], read() }, { 1, 2, 3 })
  end)

  it("spares what is stored in a module", function()
    local model = nn.Module:extend("Holder")()
    ddp.scope(function()
      model.state, model.history, model.head = ddp.tensor(1), { { ddp.tensor(2) } }, nn.Linear(1, 1)
    end)
    assert_close({ model.state, model.history[1][1], model.head(ddp.ones(1)):numel() }, { 1, 2, 1 })
  end)

  it("trains as without it, with an optimiser and a loader that first work inside", function()
    local function train(call)
      ddp.manual_seed(1)
      local model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))
      local optimizer = ddp.optim.Adam(model:parameters(), { lr = 0.1 })
      local loader = ddp.data.Loader(ddp.data.TensorDataset(ddp.randn(12, 2)), { batch_size = 4, shuffle = true })
      local next_batch
      for _ = 1, 3 do
        call(function()
          next_batch = next_batch or loader:batches()
          optimizer:zero_grad();
          (model(next_batch():to(model[1].weight.device)) ^ 2):mean():backward()
          optimizer:step()
        end)
      end
      return { model:state_dict(), model[1].weight.grad }
    end
    assert_close(train(ddp.scope), train(ddp.enable_grad), 0)
  end)

  it("spares what backward needs: a Function's context, a hook's upvalues, recompute's arguments", function()
    local Scale = ddp.autograd.Function("Scale", {
      forward = function(context, x)
        context.factor = ddp.tensor(2)
        return x * context.factor
      end,
      backward = function(context, grad)
        return grad * context.factor
      end,
    })
    local x = ddp.tensor(1, { requires_grad = true })
    ddp
      .scope(function()
        local y, factor = Scale(x), ddp.tensor(3)
        y:register_hook(function(grad)
          return grad * factor
        end)
        return ddp.autograd.recompute(ddp.mul, y, y + 0)
      end)
      :backward()
    assert_close(x.grad, 2 * 3 * 4)
  end)

  it("nests, and frees when the function raises", function()
    local passed_out
    assert.error_matches(function()
      ddp.scope(function()
        passed_out = ddp.scope(ddp.ones, 1)
        assert_close(passed_out, { 1 })
        error("on purpose")
      end)
    end, "on purpose")
    assert_freed(passed_out)
  end)
end)
