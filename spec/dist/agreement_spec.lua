local ranks = require("spec.support.ranks")

describe("ranks that disagree", function()
  it("see the forward line of a collective whose backward only some reach", function()
    ranks.run(2, function(ddp, on)
      local model = ddp.nn.DDP(on.scalars({ w = 1 }))
      local total, line = ddp.dist.all_reduce(model.w * 2), debug.getinfo(1, "l").currentline
      on.assert_raises(function()
        on.pick(total, model.w * 2):backward()
      end, "backward of collective", "all_reduce(sum)", "agreement_spec.lua:" .. line .. "\n", "end of backward")

      local first, second = ddp.dist.all_reduce(model.w * 2), ddp.dist.all_reduce(model.w * 3)
      on.assert_raises(function()
        on.pick(first, second):backward()
      end, "ranks disagree")

      model:zero_grad()
      model.w:mul(on.pick(1, 3)):backward()
      on.assert_close(model.w.grad, 2)
    end)
  end)
end)
