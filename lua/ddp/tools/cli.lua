--- Runs the code that the command line names, and formats its error.
local traceback = require("ddp.tools.traceback")

require("ddp.internal.sorted_pairs")
require("ddp.internal.trace_check")

local cli = {}

local with_traceback = traceback.handler(debug.getinfo(1, "S").short_src)

---@param arguments string[]
---@param chunk function?
---@param problem string? why there is no chunk
local function run_chunk(arguments, chunk, problem)
  if not chunk then
    error(problem, 0)
  end
  local succeeded, failure = xpcall(chunk, with_traceback, unpack(arguments))
  if not succeeded then
    error(failure, 0)
  end
end

--- Raises the text to print if any of the code fails.
---@param chunks string[] the code of each -e
---@param script string? a path, or "-" for standard input
---@param opens_prompt boolean
function cli.run(chunks, script, opens_prompt)
  local folder = script and script:match("^(.*/)")
  if folder then
    package.path = folder .. "?.lua;" .. folder .. "?/init.lua;" .. package.path
  else
    package.path = "./?.lua;./?/init.lua;" .. package.path
  end
  local arguments = arg[0] == script and arg or {}
  if opens_prompt then
    require("ddp.tools.repl").run(chunks, script, arguments)
    return
  end
  for _, code in ipairs(chunks) do
    run_chunk({}, loadstring(code, "=(command line)"))
  end
  if script then
    run_chunk(arguments, loadfile(script ~= "-" and script or nil))
  end
end

return cli
