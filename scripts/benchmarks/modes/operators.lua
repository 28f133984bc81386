--- Each family of operators beside PyTorch's, forward and backward, on one thread.
local ddp = require("ddp")
local families = require("operator_cases")
local runs = require("runs")
local timing = require("operator_timing")
local turns = require("turns")

local PYTHON = { ["{"] = "[", ["}"] = "]", [":"] = ".", ["nil"] = "None", ["true"] = "True", ["false"] = "False" }
local ROW = "%-58s %9s %9s %8s %9s %9s %8s"

---@param source string
---@return string
local function as_python(source)
  return (source:gsub("[{}:]", PYTHON):gsub("%a+", PYTHON))
end

--- The sides take turns. Returns each one's best time of each pass.
---@param peer ddp.TimedJob
---@param inputs string
---@param expression string
---@param options ddp.BenchOptions
---@return number[] ours
---@return number[] theirs
local function measure(peer, inputs, expression, options)
  local ours, theirs, elements, passes = {}, {}, timing.prepare(inputs, expression)
  for _ = 1, options.rounds do
    peer.signals:write(("%s\t%s\t%s\n"):format(as_python(inputs), as_python(expression), options.seconds))
    peer.signals:flush()
    local count, forward, backward = turns.await_text(peer, "^timed (.*)"):match("(%S+) (%S+) (%S+)")
    -- What a mask selects depends on the draw.
    if math.abs(count - elements) > elements / 50 or (tonumber(backward) > 0) ~= (#passes == 2) then
      runs.quit(("the two sides give different results for %s"):format(expression))
    end
    for pass, call in ipairs(passes) do
      theirs[pass] = math.min(theirs[pass] or math.huge, assert(tonumber(pass == 1 and forward or backward)))
      ours[pass] = math.min(ours[pass] or math.huge, timing.seconds_per_call(call, options.seconds))
    end
  end
  return ours, theirs
end

---@param ratios number[]
---@return string
local function geometric_mean(ratios)
  local sum = 0
  for _, ratio in ipairs(ratios) do
    sum = sum + math.log(ratio)
  end
  return #ratios > 0 and ("%.2fx"):format(math.exp(sum / #ratios)) or ""
end

--- Prints a row for each case.
---@param peer ddp.TimedJob
---@param family table
---@param options ddp.BenchOptions
---@return string # the family's row
local function time_family(peer, family, options)
  local ratios = { {}, {} }
  for position = 2, #family do
    for _, expression in ipairs({ unpack(family[position], 2) }) do
      local cells, ours, theirs = { "", "", "", "", "", "" }, measure(peer, family[position][1], expression, options)
      for pass, seconds in ipairs(ours) do
        table.insert(ratios[pass], theirs[pass] / seconds)
        cells[3 * pass - 2], cells[3 * pass - 1] = ("%.3f"):format(seconds * 1e3), ("%.3f"):format(theirs[pass] * 1e3)
        cells[3 * pass] = ("%.2fx"):format(theirs[pass] / seconds)
      end
      print(ROW:format("  " .. expression, unpack(cells)))
      io.flush()
    end
  end
  return ("%-12s %8s %9s"):format(family[1], geometric_mean(ratios[1]), geometric_mean(ratios[2]))
end

---@param options ddp.BenchOptions
local function run(options)
  ddp.set_default_device("cpu")
  ddp.set_num_threads(1)
  local heading = "1 thread, float32, PyTorch %s; CPU milliseconds a call in the best of %d turns\n"
  print(heading:format(runs.torch_version(), options.rounds))
  local peer = turns.start(runs.pytorch_script("pytorch_operators.py"))
  turns.await_text(peer, "^ready")
  print(ROW:format("", "forward", "PyTorch", "speed-up", "backward", "PyTorch", "speed-up"))
  local rows, is_wanted = {}, {}
  for _, name in ipairs(options.names) do
    is_wanted[name] = true
  end
  for _, family in ipairs(families) do
    if is_wanted[family[1]] then
      print(family[1])
      rows[#rows + 1] = time_family(peer, family, options)
    end
  end
  peer.signals:close()
  peer.output:close()
  print("\nspeed-up, as the geometric mean of a family's calls\nfamily        forward  backward")
  print(table.concat(rows, "\n"))
end

local names = {}
for position, family in ipairs(families) do
  names[position] = family[1]
end

---@type ddp.BenchMode
return {
  run = run,
  help = [[each operator beside PyTorch's, forward and backward, on one CPU thread (default: 5 rounds of 0.02 seconds).
    In place of workloads it takes families: ]] .. table.concat(names, ", "),
  defaults = { seconds = 0.02, rounds = 5 },
  choices = { kind = "family of operators", names = names },
  refuses = { "ranks", "device" },
}
