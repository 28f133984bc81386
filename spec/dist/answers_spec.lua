local ranks = require("spec.support.ranks")

describe("a rank that has joined", function()
  for transport, sharing in pairs({ ["shared memory"] = "1", messages = "0" }) do
    it("answers every collective neutrally over " .. transport, function()
      ranks.run(3, function(ddp, on)
        local dist, join, rank = ddp.dist, require("ddp.dist.join"), ddp.dist.rank()
        local pair = dist.new_group({ 0, 1 })
        local function full(shape, value, dtype)
          return ddp.full(shape, value, { dtype = dtype or "float64", device = dist.device() })
        end
        local last_active, result = join(0, function()
          if rank == 0 then
            return "early"
          end
          for _, dtype in ipairs({ "int32", "int64", "float16", "bfloat16", "float32", "float64" }) do
            on.assert_close(dist.all_reduce(full({ 200 }, -rank, dtype), "max")[200], -1)
            on.assert_close(dist.all_reduce(full({}, rank, dtype), "min"), 1)
          end
          on.assert_close(dist.all_reduce(full({ 70000 }, rank), "mean")[70000], 1.5)
          on.assert_close({ dist.mean(rank), dist.all(true), dist.any(false) }, { 1.5, true, false })
          on.assert_close(dist.all_gather(full({ rank }, rank)), { {}, { 1 }, { 2, 2 } })
          on.assert_close(dist.all_gather_object(rank)[3], 2)
          on.assert_close(dist.broadcast(full({ 500 }, rank), 2)[1], 2)
          dist.barrier({ async = true }):wait()
          on.assert_raises(function()
            dist.broadcast(full({}, 1), 0)
          end, "rank 0, is out of data")
          on.assert_raises(function()
            dist.all_reduce(full({ rank }, 1))
          end, "ranks disagree")

          local whole = require("spec.support.whole_batch").draw(1, { 5, 2 }):requires_grad_()
          local own = whole:detach():split({ 2, 3 })[rank]:clone():requires_grad_()
          ddp.nn.SyncBatchNorm(2):double():to(dist.device())(own):sin():sum():backward()
          ddp.nn.BatchNorm1d(2):double():to(dist.device())(whole):sin():sum():backward()
          on.assert_close(own.grad, whole.grad:split({ 2, 3 })[rank], 1e-10)
          if rank == 1 then
            on.assert_close(dist.mean(full({}, 4), { group = pair }), 4)
          else
            on.assert_close(dist.mean(full({ 2 }, 6)), 6)
          end
          return "late"
        end)
        assert(last_active == 2 and result == on.pick("early", "late", "late"))
        assert(dist.mean(rank) == 1)

        for failing = 0, 2 do
          local succeeded, problem = pcall(join, 0, function()
            for step = 1, rank + 1 do
              dist.barrier()
              assert(rank ~= failing or step <= rank, "bad sample")
            end
          end)
          assert(not succeeded and problem:find(rank == failing and "bad sample" or "error inside"), problem)
          assert(dist.sum(1) == 3 and (rank == 2 or dist.sum(1, { group = pair }) == 2))
        end
      end, { env = { DDP_SHARED_MEMORY = sharing } })
    end)
  end
end)
