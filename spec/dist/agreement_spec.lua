local process = require("spec.support.process")
local ranks = require("spec.support.ranks")

describe("ranks that disagree", function()
  it("all raise, show both calls, and can go on", function()
    ranks.run(2, function(ddp, on)
      local dist = ddp.dist
      local function check(action, ...)
        on.assert_raises(action, "ranks disagree", ...)
        assert(dist.sum(1) == 2)
      end
      check(function()
        dist.all_reduce(ddp.ones({ on.pick(3, 2) }))
      end, "rank 0  all_reduce(sum) float32 {3}", "rank 1  all_reduce(sum) float32 {2}")
      check(function()
        dist.all_reduce(ddp.ones(on.pick({ 2, 3 }, { 3, 2 })))
      end, "{2, 3}", "{3, 2}")
      check(function()
        dist.all_reduce(ddp.ones({ 2 }, { dtype = on.pick("float32", "int32") }))
      end, "float32 {2}", "int32 {2}")
      check(function()
        dist.all_reduce(ddp.ones({ 2 }), { op = on.pick("sum", "max") })
      end, "all_reduce(sum)", "all_reduce(max)")
      check(function()
        dist.broadcast(ddp.ones({ 2 }), dist.rank())
      end, "broadcast from rank 0", "broadcast from rank 1")
      check(function()
        on.pick(dist.all_reduce, dist.broadcast)(ddp.ones({ 2 }))
      end, "all_reduce(sum)", "broadcast")
    end)
  end)

  it("are listed together with their lines", function()
    local code = [[
      local ddp = require("ddp")
      if ddp.dist.rank() == 0 then ddp.dist.barrier() else ddp.dist.barrier() end
      if ddp.dist.rank() == 0 then
        ddp.dist.all_reduce(ddp.ones({ 3 }))
      else
        ddp.dist.barrier()
      end
    ]]
    local result = process.run_code(code, { ranks = 3 })
    process.assert_failed(result, "ranks disagree on collective 2")
    assert.matches("\n  rank 0     all_reduce%(sum%) float32 {3}[ a-z]*   %S*job.lua:4\n", result.stderr)
    assert.matches("\n  ranks 1%-2  barrier +%S*job.lua:6\n", result.stderr)
  end)

  it("include one that ends its script early", function()
    local result = ranks.start(2, function(ddp)
      if ddp.dist.rank() == 0 then
        ddp.dist.barrier()
      end
    end)
    process.assert_failed(result, "rank 0  barrier", "rank 1  end of the script")
  end)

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

describe("the timeout", function()
  local function delay_rank_1(ddp, _, seconds, meets_again)
    if ddp.dist.rank() == 1 then
      require("system").sleep(seconds)
    end
    if meets_again then
      ddp.dist.barrier()
    end
  end

  it("ends the job and names the rank that is missing", function()
    local result = ranks.start(3, delay_rank_1, { flags = { "--timeout", "1" }, values = { 50, true } })
    process.assert_failed(result, "barrier: waited 1 s for rank 1", "agreement_spec.lua:")
  end)

  it("does not apply to a rank that has finished its script", function()
    ranks.run(2, delay_rank_1, { flags = { "--timeout", "0.2" }, values = { 0.6, false } })
  end)
end)
