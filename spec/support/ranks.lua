--- Runs a function of a spec file on real ranks.
---
--- The function is sent as bytecode, so it keeps its file and lines but may have no upvalues. It is called with `ddp`,
--- this module, and the `values` among the options, which are otherwise those of spec/support/process.lua.
local tensors = require("spec.support.tensors")

local ranks = {
  assert_close = tensors.assert_close,
  assert_close_to_largest = tensors.assert_close_to_largest,
  assert_raises = tensors.assert_raises,
}

--- The source of a script that calls `body`.
function ranks.script(body, values)
  assert(debug.getupvalue(body, 1) == nil, "a function that runs on ranks cannot have upvalues")
  local code = "assert(loadstring(%q))(require('ddp'), require('spec.support.ranks'), unpack(%s))"
    .. " require('spec.support.operator_log').append()"
  return code:format(string.dump(body), require("pl.pretty").write(values or {}))
end

--- Returns the job's result, whether it succeeded or not.
function ranks.start(count, body, options)
  options = setmetatable({ ranks = count }, { __index = options })
  return require("spec.support.process").run_code(ranks.script(body, options.values), options)
end

--- Asserts that the job succeeds, and returns its standard output.
function ranks.run(count, body, options)
  return require("spec.support.process").assert_succeeded(ranks.start(count, body, options))
end

-- The rest is for use on the ranks.

--- Returns the first argument on rank 0, the second on rank 1, and so on.
function ranks.pick(...)
  return (select(require("ddp").dist.rank() + 1, ...))
end

--- A module with one float64 scalar parameter for each name in `values`.
function ranks.scalars(values)
  local ddp = require("ddp")
  local module = ddp.nn.Module:extend("Scalars")()
  for name, value in require("pl.tablex").sort(values) do
    module[name] = ddp.nn.Parameter(ddp.tensor(value, { dtype = "float64" }))
  end
  return module:to(ddp.dist.device())
end

--- Asserts that this rank's tensor has exactly rank 0's values.
function ranks.assert_replicated(tensor)
  local ddp = require("ddp")
  tensors.assert_close(tensor, ddp.dist.broadcast(tensor:detach():clone(), 0), 0)
end

return ranks
