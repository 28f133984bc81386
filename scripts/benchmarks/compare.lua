-- Runs both sides of the benchmark in turns and prints the table. scripts/bench starts it.
local workloads = require("workloads")

local USAGE = [[
usage: scripts/bench [--seconds S] [--rounds N] [WORKLOAD...]
Times a training step of ddp-lua and of PyTorch DDP in turns, at 2 ranks of 1 thread.

  WORKLOAD     %s (default: all)
  --seconds S  how long each run lasts (default: 3)
  --rounds N   runs of each side; the one with the best median counts (default: 3)

PYTHON names a Python that has torch (default: python3).]]

local FOLDER = arg[0]:match("^(.*/)") or "./"
local PYTHON = os.getenv("PYTHON") or "python3"
-- PyTorch is fastest when malloc keeps its pages.
local PYTORCH_ENVIRONMENT =
  "GLIBC_TUNABLES=glibc.malloc.mmap_max=0 MALLOC_TRIM_THRESHOLD_=4000000000 GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1"

---@param message string
local function quit(message)
  io.stderr:write("bench: ", message, "\n")
  os.exit(1)
end

---@param word string
---@return string
local function quote(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

---@param command string
---@return boolean succeeded
---@return string output
local function run(command)
  local pipe = assert(io.popen(command .. ' </dev/null 2>&1; echo "$?"'))
  local output, code = pipe:read("*a"):match("^(.-)(%d+)\n$")
  pipe:close()
  return code == "0", output
end

---@return { names: string[], seconds: number, rounds: number }
local function parse_arguments()
  local options = { names = {}, seconds = 3, rounds = 3 }
  local words = { unpack(arg) }
  while #words > 0 do
    local word = table.remove(words, 1)
    if word == "-h" or word == "--help" then
      print(USAGE:format(table.concat(workloads.names, ", ")))
      os.exit(0)
    elseif word == "--seconds" or word == "--rounds" then
      local value = tonumber(table.remove(words, 1) or "") or 0
      if not (value > 0 and value < math.huge) or (word == "--rounds" and value % 1 ~= 0) then
        quit(word .. (word == "--rounds" and " takes a positive whole number" or " takes a positive number"))
      end
      options[word:sub(3)] = value
    elseif workloads.by_name[word] then
      table.insert(options.names, word)
    else
      quit(("%s is no workload (%s) and no option; see --help"):format(word, table.concat(workloads.names, ", ")))
    end
  end
  options.names = #options.names > 0 and options.names or workloads.names
  return options
end

---@class ddp.Measurement
---@field milliseconds number the best run's median step
---@field megabytes number the highest peak of any rank in any run

--- Runs one side once, and folds what it printed into `measurement`.
---@param measurement ddp.Measurement
---@param name string
---@param command string
local function measure(measurement, name, command)
  local succeeded, output = run(command)
  local milliseconds = tonumber(("\n" .. output):match("\n" .. name .. " ([%d.]+)") or "")
  if not (succeeded and milliseconds) then
    quit(("this failed:\n%s\n%s"):format(command, output))
  end
  measurement.milliseconds = math.min(measurement.milliseconds, milliseconds or math.huge)
  for kilobytes in output:gmatch("peak_kilobytes (%d+)") do
    measurement.megabytes = math.max(measurement.megabytes, tonumber(kilobytes) / 1024)
  end
end

local options = parse_arguments()
local has_torch, answer = run(quote(PYTHON) .. " -c 'import torch; print(torch.__version__)'")
local last_line = answer:match("([^\n]*)\n*$")
if not has_torch then
  local advice = "Install it (pip install torch), or set PYTHON to a Python that has it."
  quit(("%s cannot import torch: %s\n%s"):format(PYTHON, last_line, advice))
end

local OURS = ("%s -n 2 --threads 1 --device cpu %s"):format(quote(arg[-1]), quote(FOLDER .. "ddp_lua.lua"))
local THEIRS = ("%s %s -m torch.distributed.run --master-addr 127.0.0.1 --nproc-per-node 2 %s --channels-last"):format(
  PYTORCH_ENVIRONMENT,
  quote(PYTHON),
  quote(FOLDER .. "pytorch_ddp.py")
)

local HEADING =
  "2 ranks of 1 thread, float32, PyTorch %s; median step of the best of %d runs; peak resident MB a rank\n"
print(HEADING:format(last_line, options.rounds))
print("workload  ddp-lua ms  PyTorch ms  speed-up  ddp-lua MB  PyTorch MB")
for _, name in ipairs(options.names) do
  local ours, theirs = { milliseconds = math.huge, megabytes = 0 }, { milliseconds = math.huge, megabytes = 0 }
  for _ = 1, options.rounds do
    measure(ours, name, ("%s %s %s"):format(OURS, name, options.seconds))
    measure(theirs, name, ("%s %s --seconds %s"):format(THEIRS, name, options.seconds))
  end
  local ratio = theirs.milliseconds / ours.milliseconds
  local row = "%-8s  %10.3f  %10.3f  %7.2fx  %10.0f  %10.0f"
  print(row:format(name, ours.milliseconds, theirs.milliseconds, ratio, ours.megabytes, theirs.megabytes))
end
