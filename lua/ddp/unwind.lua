--- Keeps the traceback of an error that is caught, to restore some state, and then raised again.
--- Catch with `xpcall(fn, unwind.note, ...)`, restore the state, and call `unwind.resume(problem)`.
local unwind = {}

local first_traceback = ""
local is_resuming = false

--- For a message handler: the traceback from where the error in flight was first raised. It starts with a newline.
---@return string
function unwind.traceback()
  -- Level 2 is the handler and level 3 is `error`.
  local raiser = is_resuming and debug.getinfo(4, "f")
  is_resuming = false
  if not (raiser and raiser.func == unwind.resume) then
    first_traceback = debug.traceback("", 3)
  end
  return first_traceback
end

--- A message handler that leaves the error as it is.
---@param problem any
---@return any
function unwind.note(problem)
  unwind.traceback()
  return problem
end

---@param problem any
function unwind.resume(problem)
  is_resuming = true
  error(problem, 0)
end

return unwind
