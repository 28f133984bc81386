--- Checks NAME_ against NAME on its cases: the values and, where it is recorded, the gradients.
local ddp = require("ddp")
local inputs = require("spec.ops.table.inputs")
local tensors = require("spec.support.tensors")

--- The call's arguments, and the leaves that they were computed from.
local function arguments_of(case, is_recorded)
  local leaves = {}
  local given = inputs.realise(case, 3, function(kind, shape, elements)
    local x = inputs.tensor(kind, shape, elements, "float64")
    leaves[#leaves + 1] = is_recorded and kind == "real" and x:requires_grad_() or nil
    return x:clone()
  end)
  return given, leaves
end

local function gradients(result, leaves)
  return result.requires_grad and ddp.autograd.grad(result:exp():sum(), leaves, { allow_unused = true, as_list = true })
    or {}
end

return function(name, cases)
  local compared = 0
  for _, case in ipairs(cases) do
    for _, is_recorded in ipairs(type(case) == "table" and { false, true } or {}) do
      local given, leaves = arguments_of(case, is_recorded)
      local is_valid, expected = pcall(given[1][name], unpack(given))
      if
        is_valid
        and expected.shape == given[1].shape
        and (expected.dtype == given[1].dtype or expected.dtype == "bool")
      then
        local changed, changed_leaves = arguments_of(case, is_recorded)
        local x = changed[1]
        assert(rawequal(x[name .. "_"](unpack(changed)), x), "it returns another tensor")
        tensors.assert_close(x:double(), expected:double(), 1e-12)
        local found = gradients(x, changed_leaves)
        for position, gradient in pairs(gradients(expected, leaves)) do
          tensors.assert_close(found[position], gradient, 1e-12)
        end
        compared = compared + 1
      end
    end
  end
  assert(compared > 0, "no case of " .. name .. " gives a result that fits its input")
end
