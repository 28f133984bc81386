--- Makes each stage of a save or load succeed on all ranks, or raise on all.
local codec = require("ddp.checkpoint.codec")
local errors = require("ddp.internal.errors")
local host_collectives = require("ddp.dist.host_collectives")

local C = require("ddp.internal.native").C

local all_or_nothing = {}

--- Each rank's text, rank 0's first.
---@param call string
---@param text string
---@return string[]
function all_or_nothing.gather(call, text)
  local texts = host_collectives.gather_texts(call, "+" .. text, 0)
  for position, gathered in ipairs(texts) do
    if gathered == "" then
      errors.raise("%s: rank %d is out of data and has joined; call it outside join", call, position - 1)
    end
    texts[position] = gathered:sub(2)
  end
  return texts
end

--- An error's message without the user's line, which `errors.raise` adds again.
---@param problem any
---@return string
function all_or_nothing.message(problem)
  local message, line = tostring(problem), (errors.call_site() or "") .. ": "
  message = message:sub(1, #line) == line and message:sub(#line + 1) or message
  return message:match("^save: (.*)") or message:match("^load: (.*)") or message
end

--- Returns what `action` returns. If it raises on any rank, all raise with the lowest such rank's message.
---@param call string
---@param action function
---@param ... any its arguments
---@return any
function all_or_nothing.run(call, action, ...)
  local succeeded, result = pcall(action, ...)
  local reports = all_or_nothing.gather(call, succeeded and "" or " " .. all_or_nothing.message(result))
  for position, report in ipairs(reports) do
    if report ~= "" then
      local is_alone = position > 1 or (reports[2] or report) ~= report
      errors.raise("%s:%s%s", call, is_alone and (" on rank %d,"):format(position - 1) or "", report)
    end
  end
  return result
end

--- Raises on all ranks unless all have the same text.
---@param call string
---@param what string
---@param text string
function all_or_nothing.require_same(call, what, text)
  local texts = all_or_nothing.gather(call, text)
  for position, other in ipairs(texts) do
    if other ~= texts[1] then
      local message = "%s: all ranks must give the same %s, but rank 0 gives %s and rank %d gives %s"
      errors.raise(message, call, what, texts[1], position - 1, other)
    end
  end
end

--- Raises on all ranks unless all have the same names for split tensors, which they are about to read together.
---@param call string
---@param tensors table<string, ddp.Tensor>
function all_or_nothing.require_same_split(call, tensors)
  local names = {}
  for _, name in ipairs(codec.sorted_keys(tensors)) do
    names[#names + 1] = tensors[name].split_dim and name or nil
  end
  local text = "{" .. table.concat(names, ", ") .. "}"
  -- A sharded model has thousands, so each rank's are gathered only for the message.
  local differs = host_collectives.broadcast_text(call, text, 0) ~= text
  if host_collectives.combine(call, "DDP_MAX", differs and 1 or 0) > 0 then
    all_or_nothing.require_same(call, "split tensors", text)
  end
end

local warned = {}

--- Prints every rank's warnings from rank 0, each only once in the process.
---@param call string
---@param messages string[]
function all_or_nothing.warn(call, messages)
  for message in table.concat(all_or_nothing.gather(call, table.concat(messages, "\n")), "\n"):gmatch("[^\n]+") do
    if C.ddp_job_rank() == 0 and not warned[message] then
      warned[message] = true
      io.stderr:write(("ddp-lua: warning: %s: %s: %s\n"):format(errors.call_site() or "?", call, message))
    end
  end
end

return all_or_nothing
