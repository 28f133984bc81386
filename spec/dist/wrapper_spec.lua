local ranks = require("spec.support.ranks")

describe("a wrapped model", function()
  it("equals one process with late members, resets, freezing and accumulation, on 1 to 4 ranks", function()
    for count = 1, 4 do
      ranks.run(count, function(ddp, on)
        local nn, dist = ddp.nn, ddp.dist
        local Net = nn.Module:extend("Net")
        function Net:init()
          self.body, self.head = nn.LazyLinear(3), nn.Linear(3, 1)
        end
        function Net:pretrain(x)
          self.gain = self.gain or nn.Parameter(ddp.rand({ 3 }, { dtype = "float64", device = x.device }))
          return (self.body(x) * self.gain):tanh()
        end
        function Net:finetune(inputs)
          return self.head(self:pretrain(inputs.x))
        end

        local function train(rank, size)
          ddp.manual_seed(1, { shared = true })
          local data = ddp.randn({ 3, 2 }, { dtype = "float64", device = "cpu" })
          -- Only rank 0 draws what one process would.
          ddp.manual_seed(2 + rank, { shared = true })
          local model = nn.DDP(Net():to(dist.device(), "float64"), { bucket_cap_mb = 0.00005 })
          local optimizer = ddp.optim.Adam(model:parameters(), { lr = 0.1 })
          local mine = {}
          for row = 1, 3 do
            mine[#mine + 1] = (size - row) % size == rank and data:narrow(1, row, 1) or nil
          end
          local share = ddp.cat({ data:narrow(1, 1, 0), unpack(mine) })
          for step = 1, 6 do
            optimizer:zero_grad()
            if step <= 2 then
              model.module:pretrain(share):pow(2):sum():mul(size):backward()
            else
              model:no_sync(function()
                for _, x in ipairs(mine) do
                  model:finetune({ x = x }):pow(2):sum():mul(size):backward()
                end
              end)
            end
            if step % 2 == 0 then
              nn.utils.clip_grad_norm_(model:parameters(), 0.5)
            end
            optimizer:step()
            model.body:requires_grad_(step ~= 3)
            if step == 4 then
              model.head = nn.Linear(3, 2):to(dist.device(), "float64")
            elseif step == 5 then
              model.body:reset_parameters()
            end
          end
          return model:state_dict()
        end
        local state = train(dist.rank(), dist.world_size())
        on.assert_close(state, dist.solo(train, 0, 1), 1e-10)
        for _, tensor in require("pl.tablex").sort(state) do
          on.assert_replicated(tensor)
        end
      end)
    end
  end)

  it("sends only at its sync points", function()
    ranks.run(2, function(ddp, on)
      local nn, dist = ddp.nn, ddp.dist
      local function calls_in(fn)
        local before = dist.stats().collectives
        fn()
        return dist.stats().collectives - before
      end
      local function scalar(value)
        return ddp.tensor(value, { dtype = "float64", device = dist.device() })
      end
      local module = on.scalars({ w = 1 })
      module.cell = on.scalars({ v = 1 })
      function module.cell:reset_hidden_state()
        self.hidden_state = scalar(dist.rank())
      end
      local model, heard = nn.DDP(module), {}
      local optimizer = ddp.optim.SGD(model:parameters(), { lr = 1 })
      model:register_reset_hook(function(_, method)
        heard[#heard + 1] = method
      end)
      model.count = nn.Buffer(scalar(on.pick(5, 6)), "broadcast")
      on.assert_close(model.count, 5)
      local removed = model.cell.v
      assert(calls_in(function()
        model.cell:reset_hidden_state()
        model.count = model.count + on.pick(1, 2)
        model.cell.v = nil
        removed:mul(on.pick(1, 3)):backward()
        model:no_sync(function()
          for _ = 1, on.pick(3, 0) do
            model.w:mul(2):backward()
          end
        end)
      end) == 0)
      on.assert_close({ model.cell.hidden_state, removed.grad }, { dist.rank(), on.pick(1, 3) })
      model.cell.hidden_state = nil
      assert(heard[1] == "reset_hidden_state" and #heard == 1 and module.cell.hidden_state == nil)
      optimizer:step()
      on.assert_close({ model.w, model.count }, { -2, 6 })
      assert(calls_in(function()
        optimizer:step()
      end) == 1)

      -- A gradient that the user assigns is the rank's own, too.
      model.w.grad = scalar(on.pick(1, 3))
      optimizer:step()
      on.assert_close(model.w, -7)

      local rank = dist.rank()
      assert(calls_in(function()
        dist.solo(function()
          optimizer:zero_grad()
          model.w:mul(1 + 2 * rank):backward()
          optimizer:step()
          model.extra = nn.Parameter(scalar(1 + rank))
        end)
      end) == 0)
      on.assert_close({ model.w, model.extra }, { on.pick(-8, -10), on.pick(1, 2) })
      model:sync_parameters()
      on.assert_close({ model.w, model.extra }, { -8, 1 })

      on.assert_raises(function()
        model.odd = nn.Parameter(ddp.zeros({ on.pick(1, 2) }))
      end, "odd is a float32 {1} parameter", "float32 {2}")
    end)
  end)

  it("packs many tensors of odd sizes, and follows members in plain tables", function()
    ranks.run(2, function(ddp, on)
      local nn, options = ddp.nn, { device = ddp.dist.device() }
      for _, dtype in ipairs({ false, "float16" }) do
        local module = nn.Module:extend("Many")()
        module.weights = {}
        function module:grow()
          for index = 1, 100 do
            self.weights[index] = nn.Parameter(ddp.full({ index == 50 and 5000 or index }, on.pick(1, 2), options))
          end
        end
        local model = nn.DDP(module, { gradient_dtype = dtype or nil })
        model:grow()
        for _ = 1, 2 do
          model:zero_grad(false)
          local loss = 0
          for index = on.pick(1, 2), 100 do
            loss = model.weights[index]:sum() * on.pick(index, 3 * index) + loss
          end
          loss:backward()
        end
        for index, weight in ipairs(model.weights) do
          on.assert_close({ weight:max(), weight.grad:min(), weight.grad:max() }, {
            1,
            index == 1 and 0.5 or 2 * index,
            index == 1 and 0.5 or 2 * index,
          })
        end
      end
    end)
  end)

  it("names a parameter when replicas or optimisers differ", function()
    ranks.run(2, function(ddp, on)
      local nn, device = ddp.nn, ddp.dist.device()
      local x = ddp.ones({ 1, 40 }, { device = device })
      local function trainer(options, lr)
        local model = nn.DDP(nn.Sequential(nn.Linear(40, 40), nn.Linear(40, 1)):to(device), options)
        local optimizer = ddp.optim.SGD(model:parameters(), { lr = lr or 0.01 })
        return model,
          function(steps)
            for _ = 1, steps do
              optimizer:zero_grad()
              model(x):sum():backward()
              optimizer:step()
              model[2].bias:item() -- A GPU keeps pace.
            end
          end
      end
      local function load_on_rank_0(model)
        if ddp.dist.rank() == 0 then
          model:load_state_dict({ ["1.bias"] = ddp.ones({ 1 }) }, false)
        end
      end
      local function assert_stops(train, steps, text)
        local succeeded, message = pcall(train, steps)
        assert(not succeeded and message:find(text, 1, true), message)
      end
      local model, train = trainer()
      train(2)
      load_on_rank_0(model)
      assert_stops(train, 2, "replicas differ between ranks in 1.bias.")
      model:sync_parameters()
      train(3)

      -- A step hides this one, so only the rotating slice finds it.
      local hidden = ddp.optim.SGD({ model[1].weight }, { lr = 0.01, momentum = 0.5 })
      hidden:step()
      hidden:state_of(model[1].weight).momentum_buffer[{ 39, 7 }] = on.pick(0, 1)
      hidden:step()
      assert_stops(train, 10, "replicas differ between ranks in 0.weight.")
      model:sync_parameters()

      assert_stops(select(2, trainer({}, on.pick(0.1, 0.2))), 1, "lr for 0.weight is 0.1 on rank 0, but 0.2 on rank 1")
      model, train = trainer({ check_replicas = false }, on.pick(0.1, 0.2))
      load_on_rank_0(model)
      train(3)
    end)
  end)

  it("averages sparse, narrowed and non-finite gradients, in its group", function()
    ranks.run(3, function(ddp, on)
      local nn, dist, device = ddp.nn, ddp.dist, ddp.dist.device()
      local pair = dist.new_group({ 1, 2 })
      local everyone = nn.DDP(on.scalars({ w = 1 }), { gradient_dtype = "bfloat16" })
      everyone.w:mul(on.pick(1.001, 2, 3)):backward()
      assert(everyone.w.grad.dtype == "float64" and everyone.w.grad:item() == 2)
      if dist.rank() == 0 then
        on.assert_raises(function()
          nn.DDP(nn.ReLU(), { group = pair })
        end, "rank 0 is not in")
        everyone.w:mul(1):backward()
        return
      end
      local options = { group = pair }
      local model = nn.DDP(on.scalars({ w = on.pick(0, 2, 7) }), options)
      everyone.w:add(model.w * on.pick(0, 1, 3)):backward()
      on.assert_close({ model.w, model.w.grad, everyone.w.grad }, { 2, 2, 3 })

      model:zero_grad()
      local function scaled(x)
        return model.w * x
      end
      local recompute = ddp.autograd.recompute
      recompute(scaled, recompute(scaled, ddp.ones_like(model.w) * on.pick(0, 1, 3))):backward()
      on.assert_close(model.w.grad, 8)

      local own = nn.Parameter(ddp.ones_like(model.w))
      local optimizer = ddp.optim.Adam({ model.w, own }, { skip_nonfinite = true })
      for _, poisoned in ipairs({ model.w, own }) do
        optimizer:zero_grad()
        model.w:add(poisoned * on.pick(0, 0 / 0, 3)):backward()
        assert(optimizer:step() == false and model.w:item() == 2 and optimizer:state_of(model.w) == nil)
      end

      local lookup = nn.DDP(nn.Embedding(1000, 1, { sparse = true }):to(device), options)
      local function rows(ids)
        return lookup(ddp.tensor(ids, { dtype = "int64" })):sum()
      end
      local function check(loss, is_sparse, expected)
        lookup:zero_grad()
        local before = dist.stats().bytes
        loss:backward()
        assert(lookup.weight.grad.is_sparse == is_sparse and (dist.stats().bytes - before < 1000) == is_sparse)
        on.assert_close(lookup.weight.grad:to_dense():view(-1):narrow(1, 1, 3), expected)
      end
      check(rows(on.pick({}, { 1, 1 }, { 1, 3 })), true, { 1.5, 0, 0.5 })
      check(on.pick(0, rows({ 1, 1 }), model.w * 1), true, { 1, 0, 0 })
      check(on.pick(0, rows({ 1, 1 }), lookup.weight:sum()), false, { 1.5, 0.5, 0.5 })
    end)
  end)
end)

describe("join", function()
  it("leaves a rank out of the mean once it is out of data", function()
    ranks.run(2, function(ddp, on)
      local model, seen = ddp.nn.DDP(on.scalars({ w = 1 })), {}
      local optimizer = ddp.optim.SGD(model:parameters(), { lr = 0.1, momentum = 0.5 })
      local function step(x)
        optimizer:zero_grad()
        model.w:mul(x):backward()
        seen[#seen + 1] = model.w.grad:item()
        optimizer:step()
      end
      assert(model:join(function()
        for _, x in ipairs(on.pick({ 1, 5 }, { 3 })) do
          step(x)
        end
        return "done"
      end) == "done")
      on.assert_close({ seen, model.w, model.w.grad }, { on.pick({ 2, 5 }, { 2 }), 0.2, 5 })
      step(0)
      on.assert_close(model.w, -0.1)

      on.assert_raises(function()
        model:join(function()
          if ddp.dist.rank() == 1 then
            model.head = ddp.nn.Linear(1, 1):to(ddp.dist.device())
          end
        end)
      end, "head.weight", "outside join")
    end)
  end)

  it("equals one process, with two models, late parameters, buffers and a scheduler", function()
    for count = 2, 4 do
      ranks.run(count, function(ddp, on)
        local nn, dist = ddp.nn, ddp.dist
        local size, options = dist.world_size(), { dtype = "float64", device = dist.device() }
        -- Rank r has r batches, so rank 0 never sees the lazy layer at work.
        local function train(batch_at, steps)
          ddp.manual_seed(1, { shared = true })
          local first = nn.DDP(nn.Sequential(nn.LazyLinear(3), nn.SyncBatchNorm(3)):to(options))
          local second = nn.DDP(nn.Linear(3, 1):to(options))
          local groups = { { params = first:parameters() }, { params = second:parameters() } }
          local optimizer = ddp.optim.Adam(groups, { lr = 0.1, eps = 0.01 })
          local scheduler = ddp.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
          local function step(x)
            optimizer:zero_grad()
            local y = second(first(x):tanh())
            nn.functional.mse_loss(y, ddp.ones_like(y), { reduction = "global_mean" }):backward()
            optimizer:step()
            scheduler:step()
          end
          first:join(function()
            for number = 1, steps do
              step(batch_at(number))
            end
          end)
          step(batch_at(0))
          step(batch_at(0))
          return { first:state_dict(), second:state_dict() }
        end
        local function share(rank, number)
          return ddp.arange(2 * (rank + 2), options):add(rank + 3 * number):sin():view(-1, 2)
        end
        local states = train(function(number)
          return share(dist.rank(), number)
        end, dist.rank())
        local expected = dist.solo(train, function(number)
          local shares = {}
          for rank = number, size - 1 do
            shares[#shares + 1] = share(rank, number)
          end
          return ddp.cat(shares)
        end, size - 1)
        on.assert_close(states, expected, 1e-10)
        on.assert_replicated(states[1]["0.weight"])
      end)
    end
  end)
end)
