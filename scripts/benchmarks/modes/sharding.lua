--- A perceptron of 50M parameters at each level of sharding: its memory on 4 ranks, and its speed beside FSDP2's.
local runs = require("runs")
local turns = require("turns")

local LEVELS = { "none", "optimizer", "gradients", "parameters" }
local MEMORY_RANKS, FIRST_PORT = 4, 29510

--- The first is glibc's default. With the second, FSDP2 gives freed memory back and takes longer.
local MALLOC_SETTINGS = { "", "MALLOC_MMAP_THRESHOLD_=65536" }

---@param options ddp.BenchOptions
local function compare_memory(options)
  print(("peak resident MB a rank on %d ranks, with a checkpoint saved\n"):format(MEMORY_RANKS))
  print("shard             MB  of unsharded")
  local launch, unsharded = runs.launch("sharded.lua", { ranks = MEMORY_RANKS, device = options.device }), nil
  for _, level in ipairs(LEVELS) do
    local folder, peak = runs.output_of("mktemp -d"):match("[^\n]+"), 0
    local command = '%s %s 0 %s/run.safetensors; status=$?; rm -rf %s; test "$status" = 0'
    local output = runs.output_of(command:format(launch, level, runs.quote(folder), runs.quote(folder)))
    for kilobytes in output:gmatch("peak_kilobytes (%d+)") do
      peak = math.max(peak, tonumber(kilobytes) / 1024)
    end
    unsharded = unsharded or peak
    print(("%-12s  %6.0f  %11.0f%%"):format(level, peak, peak / unsharded * 100))
    io.flush()
  end
end

---@param setting string
---@param port integer
---@param options ddp.BenchOptions
---@return string
local function fsdp_command(setting, port, options)
  local form = "%s GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1 %s -m torch.distributed.run --master-addr 127.0.0.1 "
    .. "--master-port %d --nproc-per-node %d %s %s"
  local script = runs.quote(runs.folder .. "pytorch_fsdp.py")
  return form:format(setting, runs.quote(runs.python), port, options.ranks, script, options.seconds)
end

---@param options ddp.BenchOptions
local function compare_speed(options)
  local heading =
    "%d ranks, 1 thread a rank, PyTorch %s; median step of the best of %d turns; peak resident MB a rank\n"
  print(heading:format(options.ranks, runs.torch_version(), options.rounds))
  local commands, names = {}, {}
  for position, level in ipairs(LEVELS) do
    commands[position] = ("%s %s %s"):format(runs.launch("sharded.lua", options), level, options.seconds)
    names[position] = level
  end
  for position, setting in ipairs(MALLOC_SETTINGS) do
    table.insert(commands, fsdp_command(setting, FIRST_PORT + position, options))
    table.insert(names, "FSDP2 " .. setting)
  end
  local jobs = { turns.take("perceptron", options.rounds, unpack(commands)) }
  print(("%-34s        ms      MB  of which PyTorch's own  time over that of parameters"):format("shard"))
  for position, job in ipairs(jobs) do
    local printed = table.concat((job --[[@as ddp.TimedJob]]).printed, "\n")
    local base = tonumber(printed:match("base_kilobytes (%d+)"))
    local own, ratio = base and ("%.0f"):format(base / 1024) or "", turns.ratios(job, jobs[#LEVELS])
    print(("%-34s  %8.1f  %6.0f  %22s  %27.2fx"):format(names[position], job.milliseconds, job.megabytes, own, ratio))
  end
end

---@param options ddp.BenchOptions
local function run(options)
  if options.device ~= "cpu" or options.ranks < 2 then
    runs.quit("--sharding needs --device cpu and at least 2 ranks")
  end
  for position, name in ipairs(options.names) do
    io.write(position > 1 and "\n" or "")
    local compare = name == "memory" and compare_memory or compare_speed
    compare(options)
  end
end

---@type ddp.BenchMode
return {
  run = run,
  help = "a perceptron of 50M parameters at each level of sharding: memory on 4 ranks, and speed beside FSDP2 "
    .. "(default: both, in 5 rounds)",
  defaults = { rounds = 5 },
  choices = { kind = "measurement", names = { "memory", "speed" } },
}
