--- What the agreement and replica checks cost.
local runs = require("runs")

---@param options ddp.BenchOptions
local function run(options)
  if options.device ~= "cpu" or options.ranks < 2 then
    runs.quit("--checks needs --device cpu and at least 2 ranks")
  end
  for _, name in ipairs(options.names) do
    io.write(runs.output_of(("%s %s %s"):format(runs.launch("checks.lua", options), name, options.seconds)))
  end
end

---@type ddp.BenchMode
return {
  run = run,
  help = "the agreement and replica checks as a share of a step on the CPU (default: cnn for 20 seconds)",
  defaults = { names = { "cnn" }, seconds = 20 },
}
