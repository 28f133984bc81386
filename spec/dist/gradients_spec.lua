local ranks = require("spec.support.ranks")

local function on_two_ranks(name, body)
  it(name, function()
    ranks.run(2, body)
  end)
end

-- Over shared memory, buckets may wait for the end of backward and need no room of their own.
local function over_messages(name, body)
  it(name, function()
    ranks.run(2, body, { env = { DDP_SHARED_MEMORY = "0" } })
  end)
end

describe("backward through a wrapped model", function()
  on_two_ranks("averages gradients whichever way the model was entered", function(ddp, on)
    local module = on.scalars({ w = 1 })
    function module:scale(x)
      return self.w * x
    end
    local model = ddp.nn.DDP(module)
    for _, entrance in ipairs({ model, model.module }) do
      model:zero_grad()
      entrance:scale(on.pick(1, 3)):backward()
      on.assert_close(model.w.grad, 2)
    end
  end)

  on_two_ranks("counts an unreached parameter as zero, and leaves an unused one alone", function(ddp, on)
    local model = ddp.nn.DDP(on.scalars({ a = 1, b = 1, c = 1 }))
    on.pick(model.a * 2, model.b * 4):backward()
    on.assert_close({ model.a.grad, model.b.grad }, { 1, 2 })
    ddp.optim.SGD(model:parameters(), { lr = 0.1, weight_decay = 0.5 }):step()
    assert(model.c.grad == nil and model.c:item() == 1)

    -- Each now holds the other's gradient, and contributes that.
    on.pick(model.a * 2, model.b * 4):backward()
    on.assert_close({ model.a.grad, model.b.grad }, { 2, 4 })
  end)

  on_two_ranks("keeps a gradient nil that is reached but never arrives", function(ddp, on)
    local model = ddp.nn.DDP(on.scalars({ a = 1, b = 1 }))
    local First = ddp.autograd.Function("First", {
      forward = function(_, first)
        return first * 1
      end,
      backward = function(_, grad)
        return grad, nil
      end,
    })
    First(model.a, model.b):backward()
    assert(model.a.grad:item() == 1 and model.b.grad == nil)
  end)

  on_two_ranks("starts afresh after zero_grad, and never overwrites a gradient from before", function(ddp, on)
    local model = ddp.nn.DDP(on.scalars({ d = 1 }))
    model.d:mul(10):backward()
    local earlier = model.d.grad
    for _, set_to_none in ipairs({ true, false }) do
      model:zero_grad(set_to_none)
      model.d:mul(on.pick(1, 3)):backward()
      on.assert_close({ earlier, model.d.grad }, { 10, 2 })
    end
  end)

  on_two_ranks("averages a gradient penalty, and a gradient that is differentiated again", function(ddp, on)
    local model = ddp.nn.DDP(on.scalars({ w = 1, b = 0 }))
    local x = ddp.tensor(on.pick(1, 2), { dtype = "float64", device = ddp.dist.device(), requires_grad = true })
    ddp.autograd.grad(model.w * x ^ 2 + model.b, x, { create_graph = true }):pow(2):backward()
    on.assert_close(model.w.grad, 20)
    assert(model.b.grad == nil)

    -- The mean slope is 3 w^2 * 2, and the second losses weight it by 3 on average.
    model:zero_grad()
    model.w:pow(3):mul(on.pick(1, 3)):backward({ create_graph = true })
    local slope = model.w.grad
    model:zero_grad()
    slope:mul(on.pick(1, 5)):backward()
    on.assert_close({ slope, model.w.grad }, { 6, 36 })
  end)

  on_two_ranks("follows tied, frozen and converted parameters", function(ddp, on)
    local module = on.scalars({ frozen = 1 })
    module.first, module.second = on.scalars({ w = 1 }), on.scalars({})
    module.second.w = module.first.w
    module.narrow = on.scalars({ w = 1 }):to("bfloat16")
    local model = ddp.nn.DDP(module)
    local function backward()
      model:zero_grad()
      local loss = model.first.w + model.second.w + (model.frozen + model.narrow.w) * on.pick(1, 3)
      loss:backward()
    end
    model.frozen:requires_grad_(false)
    backward()
    assert(model.frozen.grad == nil and model.narrow.w.grad.dtype == "bfloat16")
    ddp.optim.SGD(model:parameters(), { lr = 0.1 }):step()
    on.assert_close({ model.second.w, model.narrow.w.grad }, { 0.8, 2 })

    model:requires_grad_(true):to("float32")
    backward()
    assert(model.frozen.grad.dtype == "float32")
    on.assert_close({ model.frozen.grad, model.first.w.grad, model.narrow.w.grad }, { 2, 2, 2 })

    model.narrow:to(on.pick("float32", "float64"))
    on.assert_raises(backward, "ranks differ", "narrow.w")
    model.narrow:to("float32")
  end)

  on_two_ranks("serves all models in one exchange, whenever each rank collects them", function(ddp, on)
    local first, second = ddp.nn.DDP(on.scalars({ w = 1 })), ddp.nn.DDP(on.scalars({ w = 1 }))
    local extra = { ddp.nn.DDP(on.scalars({ w = 1 })) }
    local last = ddp.nn.DDP(on.scalars({ w = 1 }))
    local function exchange(loss)
      local before = ddp.dist.stats()
      loss:backward()
      local after = ddp.dist.stats()
      return after.collectives - before.collectives, after.bytes - before.bytes
    end
    assert(exchange(first.w * on.pick(1, 3) + on.pick(second.w * 2, 0)) == 2)
    on.assert_close({ first.w.grad, second.w.grad }, { 2, 1 })

    extra[1] = on.pick(false, extra[1])
    collectgarbage()
    collectgarbage()
    exchange(last.w * 2 + (extra[1] and extra[1].w * 6 or 0))
    assert(last.w.grad:item() == 2 and (not extra[1] or extra[1].w.grad:item() == 3))
    local _, bytes_with_extra = exchange(last.w * 2)
    extra[1] = nil
    collectgarbage()
    collectgarbage()
    exchange(last.w * 2)
    assert(select(2, exchange(last.w * 2)) < bytes_with_extra)
    on.assert_close(last.w.grad, 8)
  end)

  on_two_ranks("sends nothing for a forward, and brings changed buffers along", function(ddp, on)
    local dist, nn = ddp.dist, ddp.nn
    local module = nn.BatchNorm1d(1)
    module.flag = nn.Buffer(ddp.zeros({ 1 }), { sync = "broadcast" })
    module.own = nn.Buffer(ddp.zeros({ 1 }), { sync = "none" })
    local model = nn.DDP(module:to(dist.device()))
    local x = ddp.tensor(on.pick({ { 0 }, { 2 } }, { { 1 }, { 5 } }), { device = dist.device() })
    local before = dist.stats()
    model:eval()
    for _ = 1, on.pick(3, 0) do
      model(x)
    end
    on.assert_close(dist.stats(), before)

    model:train()
    model.flag:fill_(on.pick(4, 9))
    model.own:fill_(on.pick(4, 9))
    local live, state = model.bias * model.flag, model:state_dict()
    model(x):sum():backward()
    on.assert_close({ model.running_mean, model.running_var, state.running_mean }, { { 0.2 }, { 1.4 }, { 0.2 } })
    on.assert_close({ model.flag, model.own }, { { 4 }, { on.pick(4, 9) } })
    on.assert_close(ddp.autograd.grad(live:sum(), model.bias), { on.pick(4, 9) })
  end)

  over_messages("reduces buckets while backward still runs", function(ddp, on)
    local dist, nn = ddp.dist, ddp.nn
    local model =
      nn.DDP(nn.Sequential(nn.Linear(4, 200), nn.Linear(200, 200, false)):to(dist.device()), { bucket_cap_mb = 0.1 })
    local hidden = model[1](ddp.ones({ 2, 4 }, { device = dist.device() }))
    local wanted, seen = dist.stats().bytes + 200 * 200 * 4, 0
    hidden:register_hook(function()
      local deadline = ddp.time() + 20
      while dist.stats().bytes < wanted and ddp.time() < deadline do
        require("system").sleep(0.001)
      end
      seen = dist.stats().bytes
    end)
    model[2](hidden):sum():mul(on.pick(1, 3)):backward()
    assert(seen >= wanted, "the last layer's gradient had not travelled")
    on.assert_close(model[2].weight.grad, hidden:sum(1, true):mul(2):expand({ 200, 200 }))
  end)

  it("keeps buckets and collectives in order when ranks reach different parameters", function()
    ranks.run(3, function(ddp, on)
      local dist = ddp.dist
      local model = ddp.nn.DDP(on.scalars({ a = 1, b = 1, c = 1, d = 1 }), { bucket_cap_mb = 0 })
      math.randomseed(dist.rank() + 1)
      for step = 1, 40 do
        -- Rank r uses one parameter before the collective and one after; all are 1, so the loss is (1 + 2 + 3) * 1.
        local names, expected = { "a", "b", "c", "d" }, { a = 0, b = 0, c = 0, d = 0 }
        local function names_of(rank)
          return names[(step + rank) % 4 + 1], names[(step * rank + math.floor(step / 4)) % 4 + 1]
        end
        for rank = 0, 2 do
          local before, after = names_of(rank)
          expected[before] = expected[before] + (rank + 1)
          expected[after] = expected[after] + 2
        end
        local before, after = names_of(dist.rank())
        local total = dist.all_reduce(model[before] * (dist.rank() + 1))
        total:register_hook(function()
          require("system").sleep(math.random() * 0.002)
          dist.barrier()
        end)
        model:zero_grad()
        total:mul(model[after]):backward()
        for name, value in pairs(expected) do
          on.assert_close(model[name].grad or 0, value, 1e-12)
        end
      end
    end)
  end)

  over_messages("goes on when one rank must collect garbage to make room for a bucket", function(ddp, on)
    local native, device = require("ddp.internal.native"), ddp.dist.device()
    local model = ddp.nn.DDP(ddp.nn.Linear(512, 512, false):to(device))
    local x = ddp.full({ 1, 512 }, on.pick(1, 3), { device = device })
    local megabyte = 2 ^ 20
    local garbage = { ddp.empty({ megabyte }, { device = device }) }
    local loss = model(x):sum()
    if ddp.dist.rank() == 1 then
      -- There is room for the gradient, but not for its bucket too.
      native.check(native.C.ddp_memory_set_limit(device, ddp.memory_stats(device).allocated_bytes + 1.5 * megabyte))
    end
    table.remove(garbage)
    loss:backward()
    assert(model.weight.grad:eq(2):all():item())
  end)

  on_two_ranks("raises on all ranks when it fails on one, and then recovers", function(ddp, on)
    local model = ddp.nn.DDP(on.scalars({ a = 1, b = 1 }), { bucket_cap_mb = 0 })
    local function backward_with(hook)
      local inner = model.a * 1
      inner:register_hook(hook)
      local loss = inner + model.b * on.pick(1, 3)
      return pcall(loss.backward, loss)
    end
    for _, failing in ipairs({ { true, false }, { false, true }, { true, true } }) do
      model:zero_grad()
      local fails = on.pick(unpack(failing))
      local succeeded, message = backward_with(function()
        assert(not fails, "a broken hook")
      end)
      assert(not succeeded and message:find(fails and "a broken hook" or "an error in backward"), message)
      on.assert_close(model.b.grad, on.pick(1, 3))

      -- What the failed backward left is reduced by the next, which does not reach it.
      model.a:mul(1):backward()
      on.assert_close(model.b.grad, 2)
    end

    local _, message = backward_with(function()
      model.b:backward()
    end)
    assert(message:find("from inside another backward"), message)
  end)
end)
