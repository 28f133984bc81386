-- Reads the command line of scripts/bench, and runs the mode that it names.
local ddp = require("ddp")
local runs = require("runs")
local workloads = require("workloads")

local families, is_family = {}, {}
for position, family in ipairs(require("operator_cases")) do
  families[position], is_family[family[1]] = family[1], true
end
local family_list = table.concat(families, ", ")

local USAGE = [[
usage: scripts/bench [MODE] [--device cpu|cuda] [--ranks N] [--seconds S] [--rounds N] [WORKLOAD...]
Times a training step of ddp-lua and of PyTorch DDP in turns, with 1 thread a rank.

  WORKLOAD     %s (default: all)
  --device D   where both sides train (default: cpu); on cuda in float32, TF32 and bfloat16
  --ranks N    how many ranks (default: 2, or 1 where there is only one GPU)
  --seconds S  how long a turn lasts, with 3 steps at least (default: 0.5)
  --rounds N   how many turns each side takes (default: 20)

Modes that time something else; only the last two need PyTorch:
  --scaling    more ranks, more threads, ten times the batch, and ten times the tensors (default: the four largest,
               10 rounds)
  --autocast   bfloat16 autocast beside float32 (default: gpt)
  --checks     the agreement and replica checks as a share of a step on the CPU (default: cnn for 20 seconds)
  --operators  each operator, forward and backward, on one CPU thread (default: 5 rounds of 0.02 seconds). In place of
               workloads it takes families:
               %s
  --startup    how long each side takes to show its prompt (default: 9 rounds)

PYTHON names a Python that has torch, and torchvision for resnet18 (default: python3).]]

--- Each mode is a file in modes/. These are its defaults.
local MODES = {
  peer = {},
  scaling = { names = { "cnn", "lstm", "resnet18", "gpt" }, rounds = 10 },
  autocast = { names = { "gpt" } },
  checks = { names = { "cnn" }, seconds = 20 },
  operators = { names = families, seconds = 0.02, rounds = 5 },
  startup = { rounds = 9 },
}

---@return table # only what was given
local function read_words()
  local given, words = {}, { unpack(arg) }
  while #words > 0 do
    local word = table.remove(words, 1)
    local option = word:match("^%-%-(.*)")
    if word == "-h" or word == "--help" then
      print(
        USAGE:format(
          table.concat(workloads.names, ", "),
          (family_list:gsub(("."):rep(76) .. "%S*", "%0\n              "))
        )
      )
      os.exit(0)
    elseif MODES[option] and not given.mode then
      given.mode = option
    elseif option == "device" then
      given.device = table.remove(words, 1)
      if given.device ~= "cpu" and given.device ~= "cuda" then
        runs.quit("--device takes cpu or cuda")
      end
    elseif option == "seconds" or option == "rounds" or option == "ranks" then
      local value = tonumber(table.remove(words, 1) or "") or 0
      if not (value > 0 and value < math.huge) or (option ~= "seconds" and value % 1 ~= 0) then
        runs.quit(word .. (option ~= "seconds" and " takes a positive whole number" or " takes a positive number"))
      end
      given[option] = value
    elseif given.mode == "operators" and not is_family[word] then
      runs.quit(("%s is no family of operators (%s) and no option; see --help"):format(word, family_list))
    elseif workloads.by_name[word] or given.mode == "operators" then
      given.names = given.names or {}
      table.insert(given.names, word)
    else
      local names = table.concat(workloads.names, ", ")
      runs.quit(("%s is no workload (%s), no option and not the one mode; see --help"):format(word, names))
    end
  end
  return given
end

local given = read_words()
if given.mode == "startup" and (given.seconds or given.ranks or given.names) then
  runs.quit("--startup takes only --rounds")
elseif given.mode == "operators" and (given.ranks or given.device or not is_family[(given.names or families)[1]]) then
  runs.quit("--operators takes only families, --seconds and --rounds")
end
local mode = given.mode or "peer"
local device = given.device or "cpu"
require("modes." .. (mode == "peer" and device == "cuda" and "gpu" or mode))({
  device = device,
  names = given.names or MODES[mode].names or workloads.names,
  seconds = given.seconds or MODES[mode].seconds or 0.5,
  rounds = given.rounds or MODES[mode].rounds or 20,
  ranks = given.ranks or (device == "cuda" and ddp.cuda.device_count() < 2 and 1 or 2),
})
