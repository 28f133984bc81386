--- The prompt. Rank 0 reads an entry, every rank runs it, and rank 0 shows what came of it.
local hint_for = require("ddp.tools.repl.hints")
local interrupts = require("ddp.tools.repl.interrupts")
local locals = require("ddp.tools.repl.locals")
local native = require("ddp.internal.native")
local printed = require("ddp.tools.printed")
local prompt_sync = require("ddp.tools.repl.prompt_sync")
local reader = require("ddp.tools.repl.reader")
local show = require("ddp.tools.repl.show")
local syntax = require("ddp.tools.repl.syntax")
local terminal = require("ddp.tools.repl.terminal")
local traceback = require("ddp.tools.traceback")

local repl = {}

--- All lines so far. Messages name them as if they were one file called "prompt".
---@type string[]
local lines = {}

--- Quotes the prompt's lines, whose numbers the user cannot look up. A lone frame that the message names says nothing.
---@param frames string[]
---@param message string
---@return string[]
local function reword(frames, message)
  if #frames == 1 and message:find(frames[1]:match("^.-:%d+:"), 1, true) == 1 then
    return {}
  end
  for position, frame in ipairs(frames) do
    local line = lines[tonumber(frame:match("^prompt:(%d+):"))]
    frames[position] = frame:gsub("in function 'chunk'$", position == #frames and "in main chunk" or "%0")
      .. (line and ":  " .. line:match("^%s*(.*)") or "")
  end
  return frames
end

local with_traceback = traceback.handler(debug.getinfo(1, "S").short_src, reword)

---@param ... any
---@return string
local function take_results(...)
  if type((...)) ~= "nil" then
    rawset(_G, "_", (...))
  end
  return select("#", ...) == 1 and printed.is_marked(...) and "" or show(...)
end

--- Runs a chunk on this rank, and meets the others after it.
---@param use_results fun(...): string
---@param arguments any[]
---@param chunk function?
---@param problem string? why there is no chunk
---@return boolean # whether it finished on all ranks
local function run(use_results, arguments, chunk, problem)
  printed.forget()
  prompt_sync.begin_line()
  if not chunk then
    return prompt_sync.end_line("failed", tostring(problem))
  end
  local succeeded, text = interrupts.xpcall(function()
    return (use_results(chunk(unpack(arguments))))
  end, with_traceback)
  native.C.ddp_set_site(nil)
  text = tostring(text)
  local is_interrupted = native.C.ddp_interrupt_is_pending() and text:find("^[^\n]*interrupted")
  return prompt_sync.end_line(succeeded and "finished" or is_interrupted and "interrupted" or "failed", text)
end

---@param entry string
---@return boolean
local function run_entry(entry)
  local source = ("\n"):rep(#lines) .. syntax.source_of(entry)
  for line in (entry .. "\n"):gmatch("(.-)\n") do
    lines[#lines + 1] = line
  end
  local chunk, problem = locals.compile(source, "=prompt")
  return run(take_results, {}, chunk, problem and problem .. hint_for(entry))
end

--- As in Python, `exit` and `quit` leave and `help` needs no brackets, unless the user has taken those names.
---@return string?
local function next_entry()
  local entry = reader.next_entry()
  local word = entry and (entry:match("^%s*(%a+)%s*$") or entry:match("^%s*(%a+)%(%)%s*$"))
  if (word == "exit" or word == "quit") and type(rawget(locals.environment(), word)) == "nil" then
    return nil
  end
  return word == "help" and rawequal(locals.environment().help, require("ddp").help) and "help()" or entry
end

---@param script string a path, or "-" for standard input
---@return function?
---@return string? problem
local function compile_script(script)
  ---@type file*?, string?
  local file, problem = io.stdin, nil
  if script ~= "-" then
    file, problem = io.open(script, "rb")
  end
  if not file then
    return nil, "cannot open " .. problem
  end
  local source, reason = file:read("*a")
  if file ~= io.stdin then
    file:close()
  end
  if not source then
    return nil, ("cannot read %s: %s"):format(script, reason)
  end
  return locals.compile(
    source:gsub("^\239\187\191", ""):gsub("^#[^\n]*", ""),
    script == "-" and "=stdin" or "@" .. script
  )
end

--- A script's own globals of these names stay.
local function define_globals()
  local ddp = require("ddp")
  local globals = { ddp = ddp, nn = ddp.nn, F = ddp.nn.functional, optim = ddp.optim, dist = ddp.dist, data = ddp.data }
  globals.help = ddp.help
  for name, value in pairs(globals) do
    if type(rawget(_G, name)) == "nil" then
      rawset(_G, name, value)
    end
  end
end

---@return string
local function ignore()
  return ""
end

--- Runs the code that the command line names, and then the prompt, until its input ends.
---@param chunks string[] the code of each -e
---@param script string?
---@param arguments string[] the script's
function repl.run(chunks, script, arguments)
  interrupts.catch()
  local goes_on = true
  for _, code in ipairs(chunks) do
    goes_on = goes_on and run(ignore, {}, locals.compile(code, "=(command line)"))
  end
  if script and goes_on then
    run(ignore, arguments, compile_script(script))
  end
  define_globals()
  if prompt_sync.is_first then
    reader.open()
    if terminal.is_interactive then
      local where = prompt_sync.count > 1 and (" on %d ranks"):format(prompt_sync.count) or ""
      io.stdout:write(("ddp-lua %s%s. Try help(); Ctrl-D leaves.\n"):format(require("ddp").version, where))
    end
  end
  while true do
    local entry = prompt_sync.share(prompt_sync.is_first and next_entry() or nil)
    if not entry then
      return
    end
    local dropped = not run_entry(entry) and reader.drop_waiting() or 0
    if dropped > 0 then
      io.stdout:write(("(the rest of the paste was not run: %d line%s)\n"):format(dropped, dropped > 1 and "s" or ""))
    end
  end
end

return repl
