--- Runs ddp-lua in child processes, on real ranks, under a time limit.
---
--- Each `run` function returns { code, stdout, stderr, seconds, ended_at, timed_out } and takes these options:
---   ranks      how many ranks, under mpirun; without it, one plain process
---   timeout    seconds until the children are ended (default 60)
---   device     "cpu" for a job that has no use for the device under test, which is otherwise its default device
---   flags      a list of ddp-lua's options
---   arguments  a list of the script's arguments
---   env        variables by name; false removes one
---   stdin      text for standard input
--- Children can require("spec.support.tensors") and the other helpers.
local dir = require("pl.dir")
local path = require("pl.path")
local support = require("spec.support")
local system = require("system")
local utils = require("pl.utils")

local process = {}

local DEFAULT_TIMEOUT_SECONDS = 60
local ROOT = path.currentdir()

local function quote(word)
  return "'" .. tostring(word):gsub("'", [['\'']]) .. "'"
end

local function append(list, more)
  for _, item in ipairs(more or {}) do
    list[#list + 1] = item
  end
  return list
end

--- Returns a new folder that holds `files` (texts by name), for the caller to remove.
function process.make_folder(files)
  local pipe = assert(io.popen("mktemp -d -t ddp-spec.XXXXXX"))
  local folder = assert(pipe:read("*l"), "mktemp failed")
  pipe:close()
  for name, text in pairs(files) do
    dir.makepath(path.dirname(path.join(folder, name)))
    assert(utils.writefile(path.join(folder, name), text, true))
  end
  return folder
end

--- Calls `action` with a new folder that holds `files`, and removes the folder afterwards.
function process.with_folder(files, action)
  local folder = process.make_folder(files)
  local succeeded, result = pcall(action, folder)
  dir.rmtree(folder)
  if not succeeded then
    error(result, 0)
  end
  return result
end

--- Starts any program, given as a list of words, and returns a function that waits for its result. Takes `timeout`,
--- `env`, `stdin` and the `folder` to run in.
function process.start_command(words, options)
  options = options or {}
  local limit = options.timeout or DEFAULT_TIMEOUT_SECONDS
  -- mpirun ends its ranks when it is told to end. --foreground lets Ctrl-C reach the children too.
  local command = { "timeout", "--foreground", "--kill-after=5", limit, "env" }
  append(command, options.folder and { "-C", options.folder })
  local assignments = { "LUA_PATH=" .. ROOT .. "/?.lua;" .. ROOT .. "/?/init.lua;" .. (os.getenv("LUA_PATH") or ";") }
  for name, value in pairs(options.env or {}) do
    if value then
      append(assignments, { name .. "=" .. value })
    else
      append(command, { "-u", name })
    end
  end
  append(append(command, assignments), words)
  for position, word in ipairs(command) do
    command[position] = quote(word)
  end
  local folder = process.make_folder({ stdin = options.stdin or "" })
  local started_at = system.gettime()
  local line = "f=%s; exec 2>/dev/null; (%s <$f/stdin >$f/stdout 2>$f/stderr); echo $? $(date +%%s.%%N)"
  local shell = assert(io.popen(line:gsub("%$f", '"$f"'):format(quote(folder), table.concat(command, " "))))
  return function()
    local code, ended_at = shell:read("*n", "*n")
    shell:close()
    local result = { code = code, ended_at = ended_at }
    result.stdout = utils.readfile(folder .. "/stdout", true)
    result.stderr = utils.readfile(folder .. "/stderr", true)
    dir.rmtree(folder)
    result.seconds = assert(ended_at, "the child was interrupted") - started_at
    result.timed_out = result.code ~= 0 and result.seconds >= limit
    return result
  end
end

function process.run_command(words, options)
  return process.start_command(words, options)()
end

--- Starts ddp-lua with these words after its options, and returns a function that waits for its result.
function process.start(words, options)
  options = options or {}
  local device = options.device or support.device
  -- Open MPI leaks from plug-ins that it has unloaded by the end, so no suppression can name them. run_command
  -- starts with `env`, which reads a first word of this form as a variable.
  local command = options.ranks and { "LSAN_OPTIONS=detect_leaks=0" } or {}
  append(command, { support.executable, "--device", device })
  append(command, device ~= "cpu" and { "-e", "require('spec.support.default_device')" } or nil)
  append(command, options.ranks and { "-n", options.ranks })
  return process.start_command(append(append(append(command, options.flags), words), options.arguments), options)
end

function process.run(words, options)
  return process.start(words, options)()
end

function process.run_script(script, options)
  return process.run({ script }, options)
end

--- Runs Lua source as a script named job.lua, so messages hold "job.lua:LINE:".
function process.run_code(code, options)
  return process.with_folder({ ["job.lua"] = code }, function(folder)
    return process.run_script(folder .. "/job.lua", options)
  end)
end

local function describe(result)
  local ending = result.timed_out and "timed out" or "ended with code " .. result.code
  return ("the job %s\n-- stdout:\n%s\n-- stderr:\n%s"):format(ending, result.stdout, result.stderr)
end

--- Asserts that the job ended with 0, and returns its standard output.
function process.assert_succeeded(result)
  if result.code ~= 0 then
    error(describe(result), 2)
  end
  return result.stdout
end

--- Asserts that the job failed by itself, and that its standard error holds each of the plain texts.
function process.assert_failed(result, ...)
  if result.code == 0 or result.timed_out then
    error("expected a failure, but " .. describe(result), 2)
  end
  for _, text in ipairs({ ... }) do
    if not result.stderr:find(text, 1, true) then
      error(("expected %q in stderr; %s"):format(text, describe(result)), 2)
    end
  end
end

return process
