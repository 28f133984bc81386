local ranks = require("spec.support.ranks")

describe("a user's optimiser on three ranks", function()
  it("equals one process under no_sync, a scheduler, a resume and a join, or stops", function()
    local path = os.tmpname()
    finally(function()
      os.remove(path)
    end)
    ranks.run(3, function(ddp, on, file)
      local nn, optim, dist, device = ddp.nn, ddp.optim, ddp.dist, ddp.dist.device()
      local Factored = optim.Optimizer:extend("Factored", { lr = 0.1, beta = 0.8, norm = "rows" })
      function Factored.init_state(_, parameter)
        return { step = 0, average = ddp.zeros_like(parameter), norms = {} }
      end
      function Factored:update(parameter, grad, state, group)
        self.updates, state.step = (self.updates or ddp.zeros({}, { device = device })) + 1, state.step + 1
        state.norms[state.step] = grad:square():sum(-1, true):sqrt() + 1
        local scale = ddp.stack(state.norms):mean(1) * (1 - group.beta ^ state.step)
        parameter:sub_(state.average:lerp_(grad, 1 - group.beta) / scale, group.lr)
      end

      local function new_run(dtype, make)
        ddp.manual_seed(1, { shared = true })
        local model = nn.DDP(nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)):to(device, dtype))
        local optimizer = (make or Factored)(model:parameters())
        local scheduler =
          optim.lr_scheduler.ReduceLROnPlateau(optimizer, { patience = 0, threshold = 0.9, factor = 0.7 })
        return { model = model, optimizer = optimizer, scheduler = scheduler }
      end
      local function backward(run, seed)
        local x = (ddp.arange(1, 21):view(7, 3):to(device, run.model[1].weight.dtype) * seed):sin()
        local loss = (run.model(dist.split(x)) - 1):square():mean()
        loss:backward()
        return loss
      end
      local function train(run, first, last)
        for step = first, last do
          run.optimizer:zero_grad()
          run.model:no_sync(backward, run, step)
          -- At even steps, the optimiser itself must have the gradients reduced.
          local loss = step % 2 == 0 and run.model:no_sync(backward, run, -step) or backward(run, -step)
          run.optimizer:step()
          run.scheduler:step(loss)
        end
        local optimizer = run.optimizer
        return { run.model:state_dict(), optimizer:state_dict().state, optimizer.param_groups[1].lr, optimizer.updates }
      end
      local stopped, resumed = new_run("float64"), new_run("float64")
      train(stopped, 1, 3)
      ddp.checkpoint.save(file, stopped)
      ddp.checkpoint.load(file, resumed)
      local alone = dist.solo(function()
        return train(new_run("float64"), 1, 6)
      end)
      on.assert_close(train(resumed, 4, 6), alone, 1e-10)
      on.assert_close({ alone[3], alone[4] }, { 0.1 * 0.7 ^ 5, 24 })

      on.assert_raises(function()
        resumed.scheduler:step(on.pick(1, 1, 0.5))
      end, "the metric is 1 on rank 0, but 0.5 on rank 2")
      assert(resumed.scheduler.last_epoch == 6)
      resumed.optimizer.param_groups[1].norm = on.pick("rows", "wors", "rows")
      on.assert_raises(function()
        resumed.optimizer:step()
      end, "norm for 0.weight is rows on rank 0, but wors on rank 1")

      -- Only rank 1 has data, so the others get their state from it: float32 masters and the average too.
      for _, make in ipairs({ Factored, optim.AdamW }) do
        local function join(has_data)
          local run = new_run("bfloat16", make)
          local average = optim.swa_utils.AveragedModel(run.model)
          run.model:join(function()
            for step = 1, has_data and 3 or 0 do
              run.optimizer:zero_grad()
              run.model(ddp.full({ 2, 3 }, step, { dtype = "bfloat16", device = device })):sum():backward()
              run.optimizer:step()
              run.scheduler:step(1)
              average:update_parameters(run.model)
            end
          end)
          assert(run.optimizer:state_of(run.model[1].bias).master_param.dtype == "float32")
          local state = run.optimizer:state_dict().state
          return { state, run.optimizer.updates or 0, run.scheduler:get_last_lr(), average:state_dict() }
        end
        on.assert_close(join(dist.rank() == 1), dist.solo(join, true), 0)
      end

      -- A split leaf's state is split, also after it was stored whole.
      for _, make in ipairs({ Factored, optim.Adam }) do
        local function fit(resumes)
          local leaf = dist.split(ddp.arange(1, 10):view(5, 2):to(device, "bfloat16")):detach():requires_grad_()
          local optimizer = make({ leaf })
          for step = 1, 4 do
            if step == 3 and resumes then
              ddp.checkpoint.save(file, { optimizer = optimizer })
              optimizer = make({ leaf })
              ddp.checkpoint.load(file, { optimizer = optimizer })
            end
            leaf.grad = leaf:detach() * 2
            optimizer:step()
          end
          local master = optimizer:state_of(leaf).master_param
          assert(master.split_dim == (resumes and 1 or nil))
          return master:tolist()
        end
        on.assert_close(fit(true), dist.solo(fit, false), 1e-6)
      end
    end, { values = { path } })
  end)
end)
