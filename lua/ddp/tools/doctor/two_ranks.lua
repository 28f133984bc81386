--- Starts two ranks on this host, for what one process cannot try.
local paths = require("ddp.internal.paths")

local two_ranks = {}

---@param word string
---@return string
local function quoted(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

--- Ranks started from under a launcher would inherit its binding.
---@return boolean
function two_ranks.can_start()
  return not os.getenv("PMIX_RANK") and not os.getenv("PMI_RANK")
end

---@param options string for ddp-lua
---@param code string
---@return string # all that the job printed
---@return boolean # whether it succeeded
function two_ranks.run(options, code)
  local program = quoted(paths.real("/proc/self/exe") or "ddp-lua")
  local pipe = assert(io.popen(('%s -n 2 %s -e %s 2>&1 </dev/null; echo " $?"'):format(program, options, quoted(code))))
  local output, status = pipe:read("*a"):match("^(.-) ?(%d*)\n?$")
  pipe:close()
  return output, status == "0"
end

return two_ranks
