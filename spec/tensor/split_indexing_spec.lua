local ranks = require("spec.support.ranks")

local function compare_with_whole(ddp)
  local dist, tensors = ddp.dist, require("spec.support.tensors")
  local rows, labels = ddp.arange(5), ddp.tensor({ 2, 1, -1, 3, 1 }, "int64")
  -- stylua: ignore
  local actions = {
    function(x, y) return x[{ rows, y }] end,
    function(x, y) return x[{ rows:unsqueeze(2), {}, y:unsqueeze(2):expand(5, 2) }] end,
    function(x) return x[{ {}, labels, labels }] end,
    function(x, y) return x[{ y:gt(1), "new", labels[{ { 1, 2 } }] }] end,
    function(x) return x[{ { 1, 5, 2 }, "...", { 1, 4, 3 } }] end,
    function(x, y) x[{ rows, y }] = x[{ {}, 1 }] * 2 return x end,
    function(x) x[{ { 2, 5, 3 }, labels[{ { 1, 2 } }], 1 }] = 7 return x end,
    function(x) x[{ "...", { 1, 4, 2 } }] = 0 return x end,
    function(x) return x:sin_():triu_():unsqueeze_(1):remainder_(0.4) end,
    function(x) return x:repeat_interleave(2, 1):diagonal(0, 2, 3):unfold(2, 2, 1) end,
  }
  for number, action in ipairs(actions) do
    local outcomes = {}
    for position, spread in ipairs({ ddp.clone, dist.split }) do
      local leaf = ddp.arange(60, { dtype = "float64" }):cos():view(5, 3, 4):clone():requires_grad_()
      local gathers = dist.stats().gathers
      local result = action(spread(leaf) * 1, spread(labels))
      assert(position == 1 or (result.split_dim and dist.stats().gathers == gathers), number .. " gathered")
      result:exp():sum():backward()
      outcomes[position] = { result:tolist(), leaf.grad }
    end
    tensors.assert_close(outcomes[2], outcomes[1], 1e-12)
  end
end

describe("indexing a split batch", function()
  it("gives the whole tensor's values and gradients, and gathers nothing", function()
    ranks.run(3, compare_with_whole)
  end)
end)
