local ranks = require("spec.support.ranks")

describe("reduce-scatter, all-gather, all-to-all and send", function()
  for _, case in ipairs({ { "shared memory", 3, "1", 40001 }, { "messages", 5, "0", 100003 } }) do
    it("move uneven and empty parts of every dtype over " .. case[1], function()
      ranks.run(case[2], function(ddp, on, rows)
        local moves_data, pair = require("spec.dist.moves_data"), ddp.dist.new_group({ 0, 2 })
        moves_data(ddp, on, ddp.dist.device() == "cpu" and rows or 2001)
        if ddp.dist.rank(pair) >= 0 then
          moves_data(ddp, on, 2001, pair)
        end
      end, { env = { DDP_SHARED_MEMORY = case[3] }, values = { case[4] } })
    end)
  end

  it("have gradients, fill buffers, and name both ends of a mismatch", function()
    ranks.run(3, function(ddp, on)
      local dist, rank = ddp.dist, ddp.dist.rank()
      local function tensor(values, requires_grad)
        return ddp.tensor(values, { dtype = "float64", device = dist.device(), requires_grad = requires_grad })
      end
      local function zeros(shape)
        return ddp.zeros(shape, { dtype = "float64", device = dist.device() })
      end

      -- Rank r weighs what it gets from rank s by 10 r + s + 1, and squares it.
      local x, weights = tensor({ 1, 2, 3 }, true), tensor({ 1, 2, 3 }) + 10 * rank
      local loss = (ddp.stack(dist.all_to_all(x:unbind())) ^ 2 * weights):sum()
      local slope = ddp.autograd.grad(loss, x, { create_graph = true })
      local of_own = tensor({ 1, 11, 21 }) + rank
      on.assert_close({ slope, ddp.autograd.grad(slope:sum(), x) }, { 2 * x:detach() * of_own, 2 * of_own })

      -- The mean's rows are (2, 4), (6), (8) on the three ranks.
      x = (tensor({ 1, 2, 3, 4 }) * (rank + 1)):requires_grad_()
      slope = ddp.autograd.grad((dist.reduce_scatter(x, "mean") ^ 2):sum(), x, { create_graph = true })
      on.assert_close(slope, tensor({ 4, 8, 12, 16 }) / 3)
      on.assert_close(ddp.autograd.grad(slope:sum(), x), tensor({ 2, 2, 2, 2 }) / 3)

      local outputs = { zeros({ rank }), zeros({ rank }), zeros({ rank }) }
      for _ = 1, 2 do
        x = tensor({ rank, rank, rank }, true)
        assert(dist.all_to_all(outputs, x:split({ 0, 1, 2 })) == outputs)
        ddp.cat(outputs):sum():mul(rank):backward()
        on.assert_close({ outputs[3]:sum(), x.grad }, { 2 * rank, { 1, 2, 2 } })
      end
      local output = dist.all_to_all_single(zeros({ 3 * rank }), x:detach(), { rank, rank, rank }, { 0, 1, 2 })
      on.assert_close(output, on.pick({}, { 0, 1, 2 }, { 0, 0, 1, 1, 2, 2 }))
      on.assert_close(dist.all_to_all_single(zeros({ 3 }), tensor({ 1, 2, 3 }) * rank), { 0, rank + 1, 2 * rank + 2 })
      on.assert_raises(function()
        dist.all_to_all(outputs, x:split(rank == 1 and { 0, 2, 1 } or { 0, 1, 2 }))
      end, "what rank 1 sends to rank 1", "sends float64 {2}", "expects float64 {1}", "exchanges_spec.lua")
      on.assert_raises(function()
        dist.all_to_all(x:to(rank == 1 and "float32" or "float64"):unbind())
      end, "ranks disagree", "all_to_all float32", "all_to_all float64")
      on.assert_raises(function()
        dist.all_to_all({ x, x })
      end, "a list of 3 tensors")
      on.assert_raises(function()
        dist.all_to_all_single(zeros({ 3 }), zeros({ 4 }))
      end, "input has 4 rows", "input_split_sizes")

      -- A pipeline that computes the sum of (3 (2 x))^2, twice through the same buffers.
      local buffer = zeros({ 2, 2 })
      for step = 1, 2 do
        x = tensor({ { 1, 2 }, { 3, step } }, true)
        if rank == 0 then
          dist.send((x * 2):t(), 1):backward()
          on.assert_close(x.grad, x:detach() * 72)
        else
          dist.recv(buffer, { src = rank - 1 })
          local last = rank == 1 and dist.send(buffer * 3, 2) or (buffer ^ 2):sum()
          last:backward()
        end
      end

      -- A ring, whichever end goes to the background. Rank r weighs what it receives by r + 1.
      local next_rank, previous = (rank + 1) % 3, (rank - 1) % 3
      for _, receives_first in ipairs({ true, false }) do
        x, buffer = tensor({ rank }, true), zeros({ 1, 2 })
        local column = buffer:select(2, 2)
        local handle = receives_first and dist.irecv(column, previous) or dist.isend(x, next_rank)
        local result = receives_first and dist.send(x, next_rank) or dist.recv(column, previous)
        local finished = handle:wait()
        buffer:sum():mul(rank + 1):add(receives_first and result or finished):backward()
        on.assert_close({ buffer, x.grad }, { { { 0, previous } }, { next_rank + 1 } })
      end

      -- Rank 2 takes no part in the rest, and sends nothing.
      local before = dist.stats().messages
      if rank < 2 then
        local call = rank == 0 and dist.send or dist.recv
        local leaf = tensor({ rank + 5 }, rank == 1)
        call(leaf, 1 - rank)
        assert(leaf:item() == 5 and leaf.is_leaf)
        for _, case in ipairs({
          { zeros({ 2 + rank }), 0, "send to rank 1 float64 {2}", "recv from rank 0 float64 {3}" },
          { zeros({ 2 }):to(on.pick("int64", "float64")), 0, "send to rank 1 int64 {2}", "rank 0 float64 {2}" },
          { zeros({ 2 }), rank, "send to rank 1 float64", "recv from rank 0, tag 1 float64" },
        }) do
          on.assert_raises(function()
            call(case[1], 1 - rank, { tag = case[2] })
          end, "ranks disagree", case[3], case[4], "exchanges_spec.lua")
        end
        call(leaf, 1 - rank)
      end
      assert((dist.stats().messages == before) == (rank == 2))
      on.assert_raises(function()
        dist.send(x, rank)
      end, "send: dst is " .. rank .. ", which is this rank itself")
      on.assert_raises(function()
        dist.send(ddp.ones({ 2 }, { device = "meta" }), next_rank)
      end, '"meta" has no values')
      on.assert_raises(function()
        dist.recv(x)
      end, "recv: src", "a rank")

      -- A joined rank adds zeros to a reduce-scatter, and its rows get no gradient.
      local model = ddp.nn.DDP(on.scalars({ w = 1 }))
      model:join(function()
        if rank ~= 1 then
          x = tensor({ 1, 2, 3, 4 }, true)
          local share = dist.reduce_scatter(x, "mean")
          share:sum():backward()
          on.assert_close({ share, x.grad }, { rank == 0 and { 1, 2 } or { 4 }, { 0.5, 0.5, 0, 0.5 } })
        end
      end)
    end)
  end)
end)
