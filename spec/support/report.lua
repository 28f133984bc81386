--- busted's output: a line for each file, each failure in full, and the totals last.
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
    print_all("Skipped", handler.pendings)
    print_all("FAILED", handler.failures)
    print_all("ERROR", handler.errors)
    local failed = handler.failuresCount + handler.errorsCount
    print(("\n%d passed, %d failed, %d skipped"):format(handler.successesCount, failed, handler.pendingsCount))
  end)
  return handler
end
