--- Collectives between hosts, which are network namespaces of this machine.
local runs = require("runs")

local NETWORK = runs.folder .. "../../spec/hosts/network"

---@param layout string the number of ranks on each host, as "2,2"
---@param seconds number
---@return string
local function time_on(layout, seconds)
  local folder = runs.output_of("mktemp -d"):gsub("\n", "")
  local job = ("%s %s %s %s --device cpu --threads 1 %s %s"):format(
    runs.quote(NETWORK),
    runs.quote(folder),
    layout,
    runs.quote(runs.executable),
    runs.quote(runs.folder .. "collectives.lua"),
    seconds
  )
  local succeeded, output = runs.try(job)
  runs.output_of("rm -r " .. runs.quote(folder))
  if not succeeded then
    runs.quit("--hosts needs iproute2 and the privilege to make namespaces; this failed:\n" .. job .. "\n" .. output)
  end
  return output
end

---@param options ddp.BenchOptions
local function run(options)
  print("float32 collectives over TCP between network namespaces; the median call, on the slowest rank\n")
  print(("%-14s %-15s %10s %12s"):format("ranks by host", "call", "bytes", "ms"))
  for _, layout in ipairs(options.names) do
    for name, bytes, seconds in time_on(layout, options.seconds):gmatch("timed (%S+) (%S+) (%S+)") do
      print(("%-14s %-15s %10d %12.3f"):format(layout:gsub(",", " + "), name, bytes, seconds * 1e3))
    end
  end
end

---@type ddp.BenchMode
return {
  run = run,
  help = [[all-reduce, reduce-scatter and all-gather between network namespaces, as root; in place of workloads it
    takes the ranks on each host (default: 1,1 and 2,2)]],
  choices = { kind = "layout", names = { "2", "1,1", "2,2", "4,4", "2,2,2", "1,1,1,1", "2,2,2,2" } },
  defaults = { names = { "1,1", "2,2" } },
  refuses = { "device", "ranks", "rounds" },
}
