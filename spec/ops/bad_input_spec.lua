local catalogue = require("spec.ops.table.catalogue")
local ddp = require("ddp")
local inputs = require("spec.ops.table.inputs")
local tensors = require("spec.support.tensors")

local F, assert_close, assert_raises = ddp.nn.functional, tensors.assert_close, tensors.assert_raises

local FOREIGN = require("ffi").new("int64_t", 7)

local function positions(...)
  return ddp.tensor({ ... }, { dtype = "int64" })
end

local function arguments_of(case)
  return inputs.realise(case, 3, function(kind, shape, elements)
    return inputs.tensor(kind, shape, elements, "float64")
  end)
end

describe("bad input", function()
  it("to any argument of any operator names the operator, the argument and the value", function()
    for _, name in ipairs(catalogue.names) do
      local case, parameters = catalogue.cases[name][1], catalogue.parameters(name)
      for position, parameter in ipairs(type(case) == "table" and parameters or {}) do
        local given = arguments_of(case)
        local keywords = require("ddp.internal.arguments").is_keywords(given[#given]) and table.remove(given) or {}
        local is_positional = position <= #given
        given[position], keywords[parameter.name] =
          is_positional and FOREIGN or nil, not is_positional and FOREIGN or nil
        given[#given + 1] = next(keywords) and keywords
        assert_raises(function()
          catalogue.find(name)(unpack(given))
        end, name .. ": ", parameter.name, "7LL")
      end
    end
  end)

  for _, position in ipairs({ 0, 4, -4, 2 ^ 32 + 1, 2 ^ 62, -2 ^ 63 + 1024 }) do
    it(("is a position of %d among 3, for every operator that takes one"):format(position), function()
      local x, index = ddp.ones(3, 3), positions(position)
      local calls = {
        select = { x, 1, position },
        narrow = { x, 1, position, 1 },
        index_select = { x, 1, index },
        index_add = { x, 1, index, ddp.ones(1, 3) },
        index_copy = { x, 1, index, ddp.ones(1, 3) },
        gather = { x[1], 1, index },
        scatter = { x[1], 1, index, 1 },
        scatter_add = { x[1], 1, index, x[1] },
        embedding = { index, x },
        one_hot = { index, 3 },
        nll_loss = { ddp.ones(1, 3), index },
      }
      for name, given in pairs(calls) do
        assert_raises(function()
          catalogue.find(name)(unpack(given)):tolist()
        end, name, position == 0 and "from 1" or ("%d"):format(position))
      end
    end)
  end

  it("is a shape whose size overflows, for every operator that makes one", function()
    local x, vast = ddp.ones(1, 1), { 2 ^ 32, 2 ^ 32 }
    local calls = {
      zeros = { vast },
      rand = { vast },
      eye = { 2 ^ 32 },
      expand = { x, vast },
      tile = { x, vast },
      reshape = { ddp.ones(0), { 0, 2 ^ 32, 2 ^ 32 } },
      pad = { x, { 2 ^ 32, 0, 2 ^ 32, 0 } },
      outer = { x[1]:expand(2 ^ 32), x[1]:expand(2 ^ 32) },
      add = { x:expand(2 ^ 32, 1), x:expand(1, 2 ^ 32) },
    }
    for name, given in pairs(calls) do
      assert_raises(function()
        catalogue.find(name)(unpack(given))
      end, name .. ": ", "{", "429496729")
    end
  end)

  it("is a result beyond the memory, refused before any of it is made", function()
    local x, peak = ddp.ones(1, 1), ddp.memory_stats(tensors.device).peak_allocated_bytes
    for name, amounts in pairs({ tile = { 2 ^ 26, 2 ^ 26 }, pad = { 2 ^ 26, 0, 2 ^ 26, 0 } }) do
      assert_raises(function()
        catalogue.find(name)(x, amounts)
      end, name .. ": out of memory")
    end
    assert.is_true(ddp.memory_stats(tensors.device).peak_allocated_bytes < peak + 2 ^ 20)
  end)

  it("is a change in place that would spoil a gradient, of any operator's input or result", function()
    local function gradient(name, case, changes)
      local leaves, used = {}, {}
      local given = inputs.realise(case, 3, function(kind, shape, elements)
        local tensor = inputs.tensor(kind, shape, elements, "float64")
        leaves[#leaves + 1] = kind == "real" and tensor:requires_grad_() or nil
        used[#used + 1] = tensor:clone()
        return used[#used]
      end)
      local result = catalogue.find(name)(unpack(given))
      if not (ddp.is_tensor(result) and result.requires_grad) then
        return {}
      end
      local total = (result * ddp.arange(result:numel(), { device = result.device }):view(result.shape)):sum()
      for _, tensor in ipairs(changes == "inputs" and used or { changes and result }) do
        tensor:detach():fill_(1)
      end
      return { ddp.autograd.grad(total, leaves, { allow_unused = true }) }
    end
    for _, name in ipairs(catalogue.names) do
      local case = catalogue.cases[name][1]
      for _, changes in ipairs(type(case) == "table" and { "inputs", "result" } or {}) do
        local succeeded, found = pcall(gradient, name, case, changes)
        if succeeded then
          assert(pcall(assert_close, found, gradient(name, case), 1e-12), name .. " after a change of its " .. changes)
        else
          assert.matches("in place", found)
        end
      end
    end
  end)
end)

describe("in one process", function()
  it("logits {0, 0, 0} lose 1.098612 for label 1 or 3, and refuse label 0 or 4", function()
    for _, label in ipairs({ 1, 3 }) do
      assert_close(F.cross_entropy(ddp.zeros(1, 3), positions(label)), 1.098612, 1e-6)
    end
    for _, label in ipairs({ 0, 4 }) do
      assert_raises(function()
        F.cross_entropy(ddp.zeros(1, 3), positions(label)):item()
      end, "target[1] is " .. label, "1 to 3")
    end
  end)

  it("an attention row that is wholly masked gives zeros and a zero gradient", function()
    local hidden = -math.huge
    local added = ddp.tensor({ { hidden, hidden }, { 0, 0 } })
    for _, mask in ipairs({ added, added:eq(0) }) do
      for _, create_graph in ipairs({ false, true }) do
        local query, key, value = ddp.eye(2):requires_grad_(), ddp.eye(2):requires_grad_(), ddp.eye(2):requires_grad_()
        local row = F.scaled_dot_product_attention(query, key, value, mask)[1]
        local gradients = { ddp.autograd.grad(row[1], { query, key, value }, { create_graph = create_graph }) }
        assert_close({ row, ddp.stack(gradients) }, { { 0, 0 }, ddp.zeros(3, 2, 2) }, 0)
      end
    end
  end)
end)
