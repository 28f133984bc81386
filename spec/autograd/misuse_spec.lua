local ddp = require("ddp")
local ranks = require("spec.support.ranks")
local tensors = require("spec.support.tensors")

local assert_raises = tensors.assert_raises

describe("a hook that refers to its own tensor", function()
  it("is let go by backward, and a second backward says so", function()
    local x, watched = ddp.ones(2, { requires_grad = true }), setmetatable({}, { __mode = "v" })
    local function build()
      local y = x + 1
      y:register_hook(function(grad)
        return grad * y:detach()
      end)
      watched[1] = y
      return y:sum()
    end
    local loss = build()
    loss:backward()
    tensors.assert_close(x.grad, { 2, 2 })
    collectgarbage()
    collectgarbage()
    assert.is_nil(watched[1])
    assert_raises(function()
      loss:backward()
    end, "already freed the hooks", "retain_graph")
  end)
end)

describe("autograd.grad on several ranks", function()
  it("warns once of a result of the whole batch, and not of a local one", function()
    local job = ranks.start(2, function(lib)
      local x = lib.ones(2, { requires_grad = true, device = lib.dist.device() })
      lib.autograd.grad((x - lib.dist.mean(x)):sum(), x)
      io.stderr:write("local results are done\n")
      lib.dist.barrier()
      for _ = 1, 2 do
        lib.autograd.grad(lib.dist.sum(x) * 2, x)
      end
    end)
    require("spec.support.process").assert_succeeded(job)
    assert.are.equal(2, select(2, job.stderr:gsub("counts once for each rank", "")))
    assert.is_true(job.stderr:find("local results") < job.stderr:find("counts once"))
  end)
end)

describe("a slip in Lua", function()
  it("with nil in a spelled-out shape is an error", function()
    assert_raises(function()
      ddp.zeros(2, nil, 3)
    end, "zeros: item 2 of the spelled-out list is nil")
    assert.are.same({ 2, 3 }, ddp.zeros(2, 3, nil).shape)
  end)

  it("with % or ipairs on a tensor says what to do", function()
    assert_raises(function()
      return { ddp.ones(2) % 2 }
    end, "tensors have no %")
    assert.error_matches(function()
      ipairs(ddp.ones(2))
    end, "tensor")
  end)
end)
