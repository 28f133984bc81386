--- Keeps the stack of an error that is caught, to restore some state, and then raised again.
--- Catch with `xpcall(fn, unwind.note, ...)`, restore the state, and call `unwind.resume(problem)`.
local unwind = {}

local MAX_FRAMES = 200

local first_traceback = ""
local is_resuming = false

---@param frame debuginfo
---@return string
local function frame_text(frame)
  local place = frame.currentline > 0 and frame.short_src .. ":" .. frame.currentline or frame.short_src
  local name = frame.name and ("'%s'"):format(frame.name) or ("<%s:%d>"):format(frame.short_src, frame.linedefined)
  return ("\n\t%s: in %s"):format(place, frame.what == "main" and "main chunk" or "function " .. name)
end

--- To be called by a message handler: the traceback from where the error in flight was first raised. It has the form
--- of debug.traceback's, which would leave out the middle of the stack, where a user's `forward` is.
---@return string
function unwind.traceback()
  -- Level 2 is the handler and level 3 is `error`.
  local raiser = is_resuming and debug.getinfo(4, "f")
  is_resuming = false
  if not (raiser and raiser.func == unwind.resume) then
    local lines = { "\nstack traceback:" }
    for level = 3, MAX_FRAMES do
      local frame = debug.getinfo(level, "Sln")
      if not frame then
        break
      end
      lines[#lines + 1] = frame_text(frame)
    end
    first_traceback = table.concat(lines)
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

---@param restore function
---@param state any
---@param succeeded boolean
---@param ... any
---@return any ...
local function leave(restore, state, succeeded, ...)
  restore(state)
  if not succeeded then
    unwind.resume((...))
  end
  return ...
end

--- Calls `fn(...)` and then `restore(state)`, whether it returns or raises.
---@param restore function
---@param state any
---@param fn function
---@param ... any
---@return any ...
function unwind.finally(restore, state, fn, ...)
  return leave(restore, state, xpcall(fn, unwind.note, ...))
end

return unwind
