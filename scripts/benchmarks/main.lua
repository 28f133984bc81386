-- Reads the command line of scripts/bench, and runs the mode that it names.
local ddp = require("ddp")
local runs = require("runs")
local workloads = require("workloads")

--- What a file in modes/ returns. One that has `help` is chosen by `--NAME`.
---@class ddp.BenchMode
---@field run fun(options: ddp.BenchOptions)
---@field help string?
---@field defaults { names: string[]?, seconds: number?, rounds: integer?, ranks: integer? }?
---@field choices { kind: string, names: string[] }? what it takes in place of workloads
---@field refuses string[]? which of names, device, ranks, seconds and rounds mean nothing to it

local USAGE = [[
usage: scripts/bench [MODE] [--device cpu|cuda] [--ranks N] [--seconds S] [--rounds N] [WORKLOAD...]
Times a training step of ddp-lua and of PyTorch DDP in turns, with 1 thread a rank.

  WORKLOAD     %s (default: all)
  --device D   where both sides train (default: cpu); on cuda in float32, TF32 and bfloat16
  --ranks N    how many ranks (default: 2, or 1 where there is only one GPU)
  --seconds S  how long a turn lasts, with 3 steps at least (default: 0.5)
  --rounds N   how many turns each side takes (default: 20)

Modes that time something else:
%s

PYTHON names a Python that has torch, and torchvision for resnet18 (default: python3).]]

---@type table<string, ddp.BenchMode>
local modes = {}
local mode_lines = {}
for name in runs.output_of("ls " .. runs.quote(runs.folder .. "modes")):gmatch("(%S+)%.lua\n") do
  modes[name] = require("modes." .. name)
  if modes[name].help then
    local wrapped = modes[name].help:gsub("%s+", " "):gsub("(" .. ("."):rep(88) .. "%S*) ", "%1\n" .. (" "):rep(15))
    table.insert(mode_lines, ("  --%-10s %s"):format(name, wrapped))
  end
end

---@return table # only what was given
local function read_words()
  local given, words = {}, { unpack(arg) }
  while #words > 0 do
    local word = table.remove(words, 1)
    local option = word:match("^%-%-(.*)")
    if word == "-h" or word == "--help" then
      print(USAGE:format(table.concat(workloads.names, ", "), table.concat(mode_lines, "\n")))
      os.exit(0)
    elseif modes[option] and modes[option].help and not given.mode then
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
    else
      given.names = given.names or {}
      table.insert(given.names, word)
    end
  end
  return given
end

local given = read_words()
local device = given.device or "cpu"
local mode = modes[given.mode or (device == "cuda" and "gpu" or "peer")]
local choices, defaults = mode.choices or { kind = "workload", names = workloads.names }, mode.defaults or {}

for _, setting in ipairs(mode.refuses or {}) do
  if given[setting] then
    local refused = setting == "names" and given.names[1] or "--" .. setting
    runs.quit(("--%s takes no %s; see --help"):format(given.mode, refused))
  end
end
local listed = table.concat(choices.names, ", ")
for _, name in ipairs(given.names or {}) do
  if not (", " .. listed .. ", "):find(", " .. name .. ", ", 1, true) then
    runs.quit(("%s is no %s (%s), no option and not the one mode; see --help"):format(name, choices.kind, listed))
  end
end

mode.run({
  device = device,
  names = given.names or defaults.names or choices.names,
  seconds = given.seconds or defaults.seconds or 0.5,
  rounds = given.rounds or defaults.rounds or 20,
  ranks = given.ranks or defaults.ranks or (device == "cuda" and ddp.cuda.device_count() < 2 and 1 or 2),
})
