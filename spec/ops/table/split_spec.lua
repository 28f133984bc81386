local ranks = require("spec.support.ranks")

local function walk(ddp)
  local catalogue, split = require("spec.ops.table.catalogue"), require("spec.ops.table.split")
  for _, name in ipairs(catalogue.names) do
    local dims = split.check(name, catalogue.cases[name])
    if #dims > 0 then
      ddp.dist.print(("%s(%s)"):format(name, table.concat(dims, ",")))
    end
  end
end

describe("the operator table on split inputs", function()
  it("gives the whole tensor's values and both derivatives, on even, empty and interleaved shares", function()
    local gathering = ranks.run(3, walk, { timeout = 300 })
    print("\nThese gather if their first input is split along the given dimensions:\n" .. gathering:gsub("\n", " "))
    for name in ("exp sum mean amax argmax max var norm reshape permute narrow split cat stack tile"):gmatch("%S+") do
      assert.is_nil(("\n" .. gathering):find("\n" .. name .. "%(1"), name)
    end
    local combining =
      "prod nansum nanmean aminmax var_mean count_nonzero bincount histc nonzero masked_scatter bucketize"
    for name in combining:gmatch("%S+") do
      assert.is_nil(("\n" .. gathering):find("\n" .. name .. "%("), name)
    end
    assert.truthy(gathering:find("flip(1", 1, true))
  end)
end)
