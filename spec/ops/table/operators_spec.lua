local catalogue = require("spec.ops.table.catalogue")
local checks = require("spec.ops.table.checks")

describe("the operator table", function()
  for _, name in ipairs(catalogue.public_names()) do
    it(("has a case for %s, and an empty one"):format(name), function()
      local cases = assert(catalogue.cases[name], "add one to spec/ops/table/cases, and run make_fixture.py")
      local has_empty = false
      for number, case in ipairs(cases) do
        has_empty = has_empty or type(case) == "function" or checks.has_empty_variant(name, number)
      end
      assert(has_empty, "give one of its cases a size N, and run make_fixture.py")
    end)
  end

  for _, name in ipairs(catalogue.names) do
    for number in ipairs(catalogue.cases[name]) do
      it(("gives the right values and derivatives for case %d of %s"):format(number, name), function()
        checks.case(name, number)
      end)
    end
  end
end)
