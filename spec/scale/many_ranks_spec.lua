-- A run leaves this folder out unless it is named, since it starts so many processes.
local ranks = require("spec.support.ranks")

describe("a job of 64 ranks", function()
  it("trains with messages that grow as log N, and names a mismatch", function()
    local output = ranks.run(64, function(ddp, on)
      local dist, rank = ddp.dist, ddp.dist.rank()
      for _, size in ipairs({ 4, 16, 64 }) do
        local group = size < 64 and dist.new_group(require("pl.tablex").range(0, size - 1)) or nil
        if rank < size then
          local model = ddp.nn.DDP(on.scalars({ w = 0 }), { group = group })
          local optimizer, sent = ddp.optim.SGD(model:parameters(), { lr = 0.25 }), 0
          for _ = 1, 2 do
            sent = dist.stats().messages
            optimizer:zero_grad()
            model.w:sub(rank):square():backward()
            optimizer:step()
            sent = dist.stats().messages - sent
          end
          -- Each step goes half of the way to the mean of the ranks.
          on.assert_close(model.w, 0.75 * (size - 1) / 2)
          dist.print(dist.all_reduce(sent, "max", { group = group }))
        end
      end
      on.assert_raises(function()
        dist.all_reduce(ddp.ones({ rank == 41 and 4 or 3 }))
      end, "ranks 0-40, 42-63  all_reduce(sum) float32 {3}", "rank 41            all_reduce(sum) float32 {4}")
    end, { device = "cpu", env = { DDP_SHARED_MEMORY = "0" } })
    local at_4, at_16, at_64 = output:match("^(%d+)\n(%d+)\n(%d+)\n$")
    assert.is_true(tonumber(at_4) > 0)
    assert.same({ 2 * at_4, 3 * at_4 }, { tonumber(at_16), tonumber(at_64) })
  end)
end)
