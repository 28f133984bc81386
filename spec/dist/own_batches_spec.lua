local process = require("spec.support.process")
local ranks = require("spec.support.ranks")

--- Runs jobs that must warn of nothing.
local function run_quietly(count, body)
  local result = ranks.start(count, body)
  process.assert_succeeded(result)
  assert.no.matches("warning", result.stderr)
end

describe("a mean loss over a batch of the rank's own", function()
  it("has one process's gradient, whatever the counts", function()
    run_quietly(3, function(ddp, on)
      local nn, dist, F = ddp.nn, ddp.dist, ddp.nn.functional
      local options = { dtype = "float64", device = dist.device() }
      local inputs = ddp.arange(21, options):sin():view(7, 3)
      local targets = ddp.arange(21, options):cos():view(7, 3)
      local labels = ddp.tensor({ 1, 3, 3, 2, 1, 2, 2 }, { dtype = "int64", device = dist.device() })
      local weight = ddp.tensor({ 0.3, 1.1, 2.7 }, options)
      local losses = {
        function(y, rows)
          return F.cross_entropy(y, rows(labels))
        end,
        function(y, rows)
          return F.cross_entropy(y, rows(labels), { weight = weight, label_smoothing = 0.1 })
        end,
        -- With shares of 3, 1 and 3, all of rank 1's labels are ignored.
        function(y, rows)
          return F.nll_loss(y:log_softmax(2), rows(labels), { ignore_index = 2 })
        end,
        function(y, rows)
          return F.cross_entropy(y, rows(targets):softmax(2))
        end,
        function(y, rows)
          local second = F.binary_cross_entropy_with_logits(y, rows(targets):sigmoid())
          return F.mse_loss(y, rows(targets)) + 3 * second + F.cross_entropy(y, rows(labels), { weight = weight })
        end,
        function(y, rows)
          return ddp.autograd.recompute(function(x)
            return F.cross_entropy(x:tanh(), rows(labels), { weight = weight }) + F.l1_loss(x, rows(targets))
          end, y)
        end,
        function(y, rows, model)
          return F.cross_entropy(y, rows(labels), { weight = model.bias:exp() })
        end,
      }
      local function gradients(loss_of, sizes, twice)
        local first = 1
        for rank = 1, dist.rank() do
          first = first + sizes[rank]
        end
        local function rows(whole)
          return whole:narrow(1, first, sizes[dist.rank() + 1])
        end
        ddp.manual_seed(1, { shared = true })
        local model = nn.DDP(nn.Linear(3, 3):to(options))
        local loss = loss_of(model(rows(inputs)), rows, model)
        loss:backward({ create_graph = twice })
        if twice then
          local penalty = model.weight.grad:pow(2):sum()
          model:zero_grad()
          penalty:backward()
        end
        return { model.weight.grad, model.bias.grad }
      end
      for position, loss_of in ipairs(losses) do
        for _, twice in ipairs({ false, position <= 5 or nil }) do
          local expected = dist.solo(gradients, loss_of, { 7 }, twice)
          for _, sizes in ipairs({ { 3, 1, 3 }, { 5, 2, 0 } }) do
            on.assert_close(gradients(loss_of, sizes, twice), expected, 1e-12)
          end
        end
      end

      -- The value is the rank's own mean, and so is a gradient that no backward averages.
      local model = nn.DDP(on.scalars({ w = 1 }))
      local function mean_of(values)
        local x = ddp.tensor(values, options)
        return F.l1_loss(model.w * x, ddp.zeros_like(x))
      end
      local loss = mean_of(on.pick({ 1, 1, 4 }, { 6 }, { 2, 4 }))
      loss:backward({ retain_graph = true })
      on.assert_close(
        { loss, model.w.grad, ddp.autograd.grad(loss, model.w) },
        { on.pick(2, 6, 3), 3, on.pick(2, 6, 3) }
      )

      -- Ranks with different numbers of losses match them by line. A loss that a rank lacks counts as 0 there.
      model:zero_grad()
      loss = dist.rank() == 0 and mean_of({ 6, 6, 12, 12 }) or 0
      loss = loss + (dist.rank() < 2 and mean_of(on.pick({ 1 }, { 2, 6 })) or model.w * 0)
      loss:backward()
      on.assert_close(model.w.grad, 9 / 3 + 3 * 2 / 3)

      -- Equal counts on the host take no message of their own.
      local calls = dist.stats().collectives
      mean_of({ 1, 2 }):backward()
      assert(dist.stats().collectives == calls + 2)

      local seen = {}
      model:join(function()
        for _, values in ipairs(on.pick({ { 1 }, { 1, 1, 1 } }, { { 2, 3 } }, { { 6 }, { 9 } })) do
          model:zero_grad()
          mean_of(values):backward()
          seen[#seen + 1] = model.w.grad:item()
        end
      end)
      on.assert_close(seen, on.pick({ 3, 3 }, { 3 }, { 3, 3 }))

      -- In one backward, each loss is weighted in the group of its own model.
      local pair = dist.new_group({ 1, 2 })
      local some = dist.rank() > 0 and nn.DDP(on.scalars({ w = 1 }), { group = pair })
      local x = ddp.tensor(on.pick({ 0 }, { 1, 1, 1 }, { 5 }), options)
      model:zero_grad()
      mean_of(on.pick({ 1, 1, 4 }, { 6 }, { 2, 4 })):add(some and F.l1_loss(some.w * x, x * 0) or 0):backward()
      on.assert_close({ model.w.grad, some and some.w.grad or 2 }, { 3, 2 })

      local function narrow_gradient(first, count)
        ddp.manual_seed(1, { shared = true })
        local linear = nn.DDP(nn.Linear(3, 3):to(dist.device()))
        ddp
          .autocast("bfloat16", function()
            return F.cross_entropy(linear(inputs:narrow(1, first, count):float()), labels:narrow(1, first, count))
          end)
          :backward()
        return linear.bias.grad
      end
      local difference = narrow_gradient(on.pick(1, 6, 7), on.pick(5, 1, 1)) - dist.solo(narrow_gradient, 1, 7)
      assert(difference:abs():max():item() < 0.005)
    end)
  end)

  it("raises at the next sync if the counts differed inside no_sync", function()
    run_quietly(2, function(ddp, on)
      local model, device = ddp.nn.DDP(on.scalars({ w = 0 })), ddp.dist.device()
      local optimizer = ddp.optim.SGD(model:parameters(), { lr = 0 })
      local function backward(labels)
        local scores = ddp.ones({ #labels, 2 }, { dtype = "float64", device = device }):cumsum(2) * model.w
        ddp.nn.functional.cross_entropy(scores, ddp.tensor(labels, { dtype = "int64", device = device })):backward()
      end
      local function accumulate(batches)
        optimizer:zero_grad()
        for _, labels in ipairs(batches) do
          model:no_sync(backward, labels)
        end
      end
      accumulate(on.pick({ { 1, 1 }, { 1, 1 }, { 1, 1 } }, { { 1, 1 } }))
      optimizer:step()
      on.assert_close(model.w.grad, 1)
      accumulate({ { 1, 1 }, { 1 } })
      backward(on.pick({ 1, 1, 1 }, { 2 }))
      on.assert_close(model.w.grad, 1.25)

      local words = { "inside no_sync, a loss at", "over 1 on one rank but over 2", "global_batch_size", "global_mean" }
      accumulate(on.pick({ { 1, 1 }, { 1, 1 } }, { { 1, -100 } }))
      on.assert_raises(function()
        optimizer:step()
      end, unpack(words))
      accumulate(on.pick({ { 1, 1 } }, { { 1 } }))
      on.assert_raises(function()
        model.w:mul(1):backward()
      end, unpack(words))

      -- Gradients that were thrown away do not count.
      accumulate(on.pick({ { 1, 1 } }, { { 1 } }))
      optimizer:zero_grad()
      backward({ 1 })
    end)
  end)
end)

describe("ranks with batches of their own", function()
  it("must change a buffer alike, unless it says how to sync, and so too a parameter that they replace", function()
    run_quietly(3, function(ddp, on)
      local nn, dist = ddp.nn, ddp.dist
      local options = { dtype = "float64", device = dist.device() }
      local module = on.scalars({ w = 1 })
      module.usage, module.first =
        nn.Buffer(ddp.zeros({ 3 }, options)), nn.Buffer(ddp.zeros({ 3 }, options), "broadcast")
      module.mean = nn.Buffer(ddp.zeros({ 1000 }, { dtype = "float32", device = dist.device() }), "mean")
      module.norm = nn.BatchNorm1d(1):to(options)
      local model = nn.DDP(module)
      -- A GPU's digest arrives one reduction later.
      local function reduce()
        for _ = 1, dist.device() == "cpu" and 1 or 2 do
          model.w:mul(1):backward()
        end
      end
      local codes = ddp.tensor(on.pick({ 1, 1 }, { 2, 3 }, { 3, 3 }), { dtype = "int64", device = dist.device() })
      local counts = nn.functional.one_hot(codes, 3):to("float64")
      local values = ddp.arange(1000, options):sin():float()
      model.usage:add_(dist.sum(counts, 1))
      model.first:add_(counts:sum(1))
      model.mean:copy_(values)
      for _ = 0, dist.rank() do
        model.norm(codes:to("float64"):view(2, 1))
      end
      reduce()
      on.assert_close({ model.usage, model.first, model.norm.num_batches_tracked }, { { 2, 1, 3 }, { 2, 0, 0 }, 1 })
      assert(model.mean:equal(values))

      local changes = {
        function()
          model.usage:add_(counts:sum(1))
        end,
        function()
          model.usage = dist.rank() == 2 and ddp.ones({ 1 }, options):expand({ 3 }) or model.usage
        end,
        function()
          model.usage = ddp.zeros({ on.pick(0, 1, 1) }, options)
        end,
      }
      for _, change in ipairs(changes) do
        change()
        on.assert_raises(reduce, "changed the buffer usage differently", '"mean"', '"broadcast"', '"none"')
        model.usage = ddp.zeros({ 3 }, options)
        reduce()
      end

      model:join(function()
        for _ = 0, dist.rank() do
          model.usage:add_(1)
          model.norm(codes:to("float64"):view(2, 1)):sum():backward()
        end
      end)
      reduce()
      on.assert_close({ model.usage, model.norm.num_batches_tracked }, { { 3, 3, 3 }, 4 })

      local function own_parameter()
        return nn.Parameter(ddp.tensor(dist.rank() + 5, options))
      end
      model.v = own_parameter()
      model.w = nn.Parameter(ddp.tensor(2, options))
      reduce()
      on.assert_close({ model.v, model.w, model.w.grad:gt(0):item() and 1 }, { 5, 2, 1 })
      model.tied = model.v
      for _, name in ipairs({ "tied", "v" }) do
        model[name] = own_parameter()
        on.assert_raises(reduce, "replicas differ between ranks in " .. name, "sync_parameters")
        model:sync_parameters()
        reduce()
      end
      function module:reset_parameters()
        self.v = own_parameter()
      end
      model:reset_parameters()
      on.assert_close(model.v, 5)
    end)
  end)

  it("step no gradient that differs between them", function()
    run_quietly(3, function(ddp, on)
      local dist, optim = ddp.dist, require("ddp.optim")
      local options = { dtype = "float64", device = dist.device() }
      local temperature = ddp.ones({ 2 }, options):requires_grad_()
      local alone = optim.SGD({ temperature }, { lr = 1 })
      local function step(optimizer, loss, after_backward)
        optimizer:zero_grad()
        loss:backward()
        if after_backward then
          after_backward()
        end
        optimizer:step()
      end
      local function assert_refused(words, ...)
        local succeeded, message = pcall(step, ...)
        assert(not succeeded and message:find(words), message)
      end
      -- So far there is no nn.DDP.
      step(alone, temperature:sum())
      local words = "params%[1%] %(float64 {2}%) is outside nn.DDP, and its gradient differs .* dist.solo"
      assert_refused(words, alone, temperature:sum() * on.pick(1, 1, 2))
      on.assert_close(temperature, { 0, 0 })
      dist.solo(step, alone, temperature:sum() * on.pick(1, 1, 2))
      on.assert_close(temperature[1], on.pick(-1, -1, -2))

      local nn = ddp.nn
      local model = nn.DDP(on.scalars({ a = 0, b = 0 }))
      local optimizer = optim.SGD({ model.a, model.b, temperature }, { lr = 1 })
      local function loss()
        return (model.a + model.b) * on.pick(1, 2, 3) + temperature:sum()
      end
      assert_refused("param_groups%[1%].params%[3%]", optimizer, loss() + temperature[1] * dist.rank())
      local changes = {
        function()
          model.b.grad:add_(dist.rank())
        end,
        function()
          model.b.grad = dist.rank() > 0 and model.b.grad or nil
        end,
        function()
          nn.utils.clip_grad_value_({ model.b }, on.pick(1, 1, 0.5))
        end,
        function()
          model.b.grad:add_(dist.rank() == 1 and 1 or 0)
          nn.utils.clip_grad_value_({ model.a }, 1)
        end,
        function()
          nn.utils.clip_grad_norm_(model:parameters(), 1)
          model.b.grad:mul_(dist.rank())
        end,
      }
      for _, change in ipairs(changes) do
        assert_refused("the gradient of b was changed after backward", optimizer, loss(), change)
      end
      on.assert_close({ model.a, model.b }, { 0, 0 })

      step(optimizer, loss(), function()
        model.a.grad:mul_(0.5)
        if dist.rank() == 0 then
          model.b.grad:mul_(1)
        end
      end)
      on.assert_close({ model.a, model.b }, { -1, -2 })

      -- Hashing a gradient would wait for its GPU, as would reading a count.
      local labels = ddp.ones({ dist.rank() + 1 }, { dtype = "int64", device = dist.device() })
      local scores = ddp.ones({ #labels, 2 }, options):cumsum(2)
      local wrapped_only, has_own_gpu =
        optim.SGD(model:parameters(), 1), dist.device() ~= "cpu" and ddp.cuda.device_count() >= 3
      local waits
      for _ = 1, 3 do
        waits = has_own_gpu and ddp.cuda.stats().host_waits
        step(wrapped_only, nn.functional.cross_entropy(scores * model.a + model.b, labels), function()
          nn.utils.clip_grad_norm_(model:parameters(), 0.01)
        end)
      end
      assert(not has_own_gpu or ddp.cuda.stats().host_waits == waits)
      on.assert_replicated(model.a)

      model:join(function()
        step(optimizer, loss())
        if dist.rank() > 0 then
          assert_refused("out of data would miss this step", optimizer, loss())
        end
      end)

      -- Only the ranks of a model's group meet for its optimiser, and a group of one keeps its own.
      local pair, single = dist.new_group({ 1, 2 }), dist.new_group({ 0 })
      local some = nn.DDP(on.scalars({ w = 0 }), { group = dist.rank() > 0 and pair or single })
      step(
        optim.SGD({ some.w, dist.rank() > 0 and temperature or nil }, 1),
        some.w * (dist.rank() + 1) + temperature[1]
      )
      on.assert_close(some.w, on.pick(-1, -2.5, -2.5))
    end)
  end)

  it("fail at the end of the script if the replicas differ", function()
    local result = ranks.start(2, function(ddp, on)
      _G.model = ddp.nn.DDP(ddp.nn.Linear(300, 300):to(ddp.dist.device()))
      ddp.no_grad(function()
        _G.model.weight[{ 299, 7 }] = on.pick(0, 1)
      end)
    end)
    process.assert_failed(result, "at the end of the script, the replicas differ between ranks in weight.")
  end)
end)
