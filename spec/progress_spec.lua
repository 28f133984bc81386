local process = require("spec.support.process")

describe("ddp.progress", function()
  it("writes a few plain lines from rank 0, with the rate, time left and metrics", function()
    local code = [[
      local ddp = require("ddp")
      local now = 0
      function ddp.time() return now end
      local progress = ddp.progress(40, "epoch 1")
      for step = 1, 40 do
        now = now + 0.125
        progress:step({ loss = ddp.tensor(1 / step), rank = ddp.dist.rank() })
      end
      progress:finish()
      local endless = ddp.progress()
      now = now + 0.5
      endless:step()
      endless:finish({ lr = 1e-4 })
    ]]
    local expected = [[
epoch 1   8/40  20%  8.0 it/s  eta 0:04  loss 0.1250  rank 0
epoch 1  32/40  80%  8.0 it/s  eta 0:01  loss 0.0313  rank 0
epoch 1  40/40 100%  8.0 it/s  took 0:05  loss 0.0250  rank 0
1  2.0 it/s  took 0:01  lr 1.00e-04
]]
    assert.equal(expected, process.assert_succeeded(process.run_code(code, { ranks = 2 })))
  end)
end)
