--- Records which operators ran, in the folder that DDP_TEST_OPERATOR_LOG names. A whole run of scripts/test sets it.
local operator_log = {}

local FOLDER = os.getenv("DDP_TEST_OPERATOR_LOG")

--- Adds those that this process has called, from Lua or from C.
function operator_log.append()
  if not FOLDER then
    return
  end
  -- Each process has a small file of its own, as some specs limit the size of files.
  local process_id = require("pl.utils").readfile("/proc/self/stat"):match("%d+")
  local operators, file = require("ddp.internal.operators"), assert(io.open(FOLDER .. "/" .. process_id, "a"))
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
  for _, file in ipairs(require("pl.dir").getfiles((assert(FOLDER, "DDP_TEST_OPERATOR_LOG is not set")))) do
    for name in io.lines(file) do
      has_run[name] = true
    end
  end
  for name in pairs(require("ddp.internal.operators").declared) do
    missing[#missing + 1] = not has_run[name] and name or nil
  end
  table.sort(missing)
  return missing
end

return operator_log
