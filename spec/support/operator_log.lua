--- Records which operators ran, in the file that DDP_TEST_OPERATOR_LOG names. A whole run of scripts/test sets it.
local operator_log = {}

local PATH = os.getenv("DDP_TEST_OPERATOR_LOG")

--- Adds those that this process has called, from Lua or from C.
function operator_log.append()
  if not PATH then
    return
  end
  local operators, file = require("ddp.internal.operators"), assert(io.open(PATH, "a"))
  -- Other processes append too, so no line may be split between two writes.
  file:setvbuf("line")
  for name, operator in pairs(operators.declared) do
    if operators.times_called(operator.index) > 0 then
      assert(file:write(name .. "\n"))
    end
  end
  assert(file:close())
end

--- The operators that no process has recorded, in order.
function operator_log.missing()
  local has_run, missing = {}, {}
  for name in io.lines((assert(PATH, "DDP_TEST_OPERATOR_LOG is not set"))) do
    has_run[name] = true
  end
  for name in pairs(require("ddp.internal.operators").declared) do
    missing[#missing + 1] = not has_run[name] and name or nil
  end
  table.sort(missing)
  return missing
end

return operator_log
