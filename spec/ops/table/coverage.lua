-- scripts/test runs this last, once all the specs have passed on the CPU.
describe("every operator, internal ones too,", function()
  it("has run in a spec, or on the ranks of spec.support.ranks", function()
    local missing = require("spec.support.operator_log").missing()
    assert(#missing == 0, "no spec runs " .. table.concat(missing, ", "))
  end)
end)
