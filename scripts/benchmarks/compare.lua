-- Runs both sides of the benchmark in turns and prints the table. scripts/bench starts it.
local ddp = require("ddp")
local workloads = require("workloads")

local USAGE = [[
usage: scripts/bench [--device cpu|cuda] [--ranks N] [--seconds S] [--rounds N] [WORKLOAD...]
       scripts/bench --checks [--ranks N] [--seconds S] [WORKLOAD...]
       scripts/bench --startup [--rounds N]
Times a training step of ddp-lua and of PyTorch DDP in turns, with 1 thread a rank.

  WORKLOAD     %s (default: all)
  --device D   where both sides train (default: cpu)
  --ranks N    how many ranks (default: 2, or 1 where there is only one GPU)
  --seconds S  how long each run lasts (default: 3)
  --rounds N   runs of each side; the one with the best median counts (default: 3)
  --checks     instead, times the agreement and replica checks as a share of ddp-lua's step on the CPU
               (default: cnn for 20 seconds; needs no PyTorch)
  --startup    instead, times how long each side takes to show its prompt (default: 9 rounds)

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

---@return { names: string[], device: string, ranks: number, seconds: number, rounds: number, [string]: boolean? }
local function parse_arguments()
  local options = { names = {}, device = "cpu" }
  local words = { unpack(arg) }
  while #words > 0 do
    local word = table.remove(words, 1)
    if word == "-h" or word == "--help" then
      print(USAGE:format(table.concat(workloads.names, ", ")))
      os.exit(0)
    elseif word == "--checks" or word == "--startup" then
      options[word:sub(3)] = true
    elseif word == "--device" then
      options.device = table.remove(words, 1)
      if options.device ~= "cpu" and options.device ~= "cuda" then
        quit("--device takes cpu or cuda")
      end
    elseif word == "--seconds" or word == "--rounds" or word == "--ranks" then
      local value = tonumber(table.remove(words, 1) or "") or 0
      if not (value > 0 and value < math.huge) or (word ~= "--seconds" and value % 1 ~= 0) then
        quit(word .. (word ~= "--seconds" and " takes a positive whole number" or " takes a positive number"))
      end
      options[word:sub(3)] = value
    elseif workloads.by_name[word] then
      table.insert(options.names, word)
    else
      quit(("%s is no workload (%s) and no option; see --help"):format(word, table.concat(workloads.names, ", ")))
    end
  end
  if options.startup and (options.checks or options.seconds or options.ranks or #options.names > 0) then
    quit("--startup takes only --rounds")
  end
  options.rounds = options.rounds or options.startup and 9 or 3
  options.names = #options.names > 0 and options.names or options.checks and { "cnn" } or workloads.names
  options.seconds = options.seconds or options.checks and 20 or 3
  options.ranks = options.ranks or (options.device == "cuda" and ddp.cuda.device_count() < 2 and 1 or 2)
  if options.checks and (options.device ~= "cpu" or options.ranks < 2) then
    quit("--checks needs --device cpu and at least 2 ranks")
  end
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
local first_word = 0
while arg[first_word - 1] do
  first_word = first_word - 1
end
local LAUNCH = ("%s -n %d --threads 1 --device %s"):format(quote(arg[first_word]), options.ranks, options.device)

if options.checks then
  for _, name in ipairs(options.names) do
    local command = ("%s %s %s %s"):format(LAUNCH, quote(FOLDER .. "checks.lua"), name, options.seconds)
    local succeeded, output = run(command)
    if not succeeded then
      quit(("this failed:\n%s\n%s"):format(command, output))
    end
    io.write(output)
  end
  return
end

local has_torch, answer = run(quote(PYTHON) .. " -c 'import torch; print(torch.__version__)'")
local last_line = answer:match("([^\n]*)\n*$")
if not has_torch then
  local advice = "Install it (pip install torch), or set PYTHON to a Python that has it."
  quit(("%s cannot import torch: %s\n%s"):format(PYTHON, last_line, advice))
end

if options.startup then
  local sides = {
    { label = "ddp-lua", words = { arg[first_word] } },
    { label = "PyTorch " .. last_line, words = { PYTHON, "-i", "-c", "import torch" } },
  }
  for round = 1, options.rounds do
    for _, side in ipairs(sides) do
      local milliseconds, output = require("startup")(side.words)
      side[round] = milliseconds or quit(("%s showed no prompt:\n%s"):format(side.words[1], output))
    end
  end
  print(("from the start to the prompt, on a pseudo-terminal; median of %d runs in turns\n"):format(options.rounds))
  for _, side in ipairs(sides) do
    table.sort(side)
    side.median = (side[math.floor((#side + 1) / 2)] + side[math.ceil((#side + 1) / 2)]) / 2
    print(("%-24s %8.1f ms"):format(side.label, side.median))
  end
  print(("%-24s %8.1fx"):format("speed-up", sides[2].median / sides[1].median))
  return
end

local OURS = LAUNCH .. " " .. quote(FOLDER .. "ddp_lua.lua")
local THEIRS = table.concat({
  PYTORCH_ENVIRONMENT,
  quote(PYTHON),
  "-m torch.distributed.run --master-addr 127.0.0.1 --nproc-per-node " .. options.ranks,
  quote(FOLDER .. "pytorch_ddp.py"),
  "--channels-last --device " .. options.device,
}, " ")

local HEADING = "%d x %s, 1 thread a rank, float32, PyTorch %s; median step of the best of %d runs; peak resident MB\n"
print(HEADING:format(options.ranks, options.device, last_line, options.rounds))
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
