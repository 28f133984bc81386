--- busted's output: a line for each file, each failure in full, and the totals last.
---
--- With DDP_TEST_NO_SKIPS=1 a skipped spec fails, unless its reason starts with "not applicable: ". That is for what
--- nobody could install or permit, such as a second core.
return function()
  local busted = require("busted")
  local handler = require("busted.outputHandlers.base")()
  local pretty = require("pl.pretty")

  local function print_all(label, results)
    for _, result in ipairs(results) do
      local message = type(result.message) == "table" and pretty.write(result.message) or result.message or ""
      local traceback = result.isError and result.trace and result.trace.traceback or ""
      print(("\n%s: %s\n%s%s"):format(label, result.name, message, traceback:gsub("%s+$", "")))
    end
  end

  local function on(event, action)
    busted.subscribe(event, function(...)
      action(...)
      io.flush()
      return nil, true
    end)
  end

  local MARKS = { success = ".", pending = "s", failure = "F", error = "E" }
  on({ "file", "start" }, function(file)
    io.write(file.name, " ")
  end)
  on({ "test", "end" }, function(_, _, status)
    io.write(MARKS[status])
  end)
  on({ "file", "end" }, function(file)
    io.write((" %.1f s\n"):format(file.duration or 0))
  end)
  on({ "exit" }, function()
    local skipped, refused = {}, {}
    for _, result in ipairs(handler.pendings) do
      local may_skip = os.getenv("DDP_TEST_NO_SKIPS") ~= "1" or tostring(result.message):find("not applicable: ")
      table.insert(may_skip and skipped or refused, result)
    end
    print_all("Skipped", skipped)
    print_all("FAILED, as DDP_TEST_NO_SKIPS forbids the skip", refused)
    print_all("FAILED", handler.failures)
    print_all("ERROR", handler.errors)
    local failed = handler.failuresCount + handler.errorsCount + #refused
    print(("\n%d passed, %d failed, %d skipped"):format(handler.successesCount, failed, #skipped))
  end)
  return handler
end
