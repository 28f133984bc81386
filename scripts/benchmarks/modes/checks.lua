--- What the agreement and replica checks cost.
local runs = require("runs")

---@param options ddp.BenchOptions
return function(options)
  if options.device ~= "cpu" or options.ranks < 2 then
    runs.quit("--checks needs --device cpu and at least 2 ranks")
  end
  for _, name in ipairs(options.names) do
    io.write(runs.output_of(("%s %s %s"):format(runs.launch("checks.lua", options), name, options.seconds)))
  end
end
