--- `ddp-lua --doctor --self-test`: compares the GPU with the CPU, and prints each family's line as soon as it is known.
local cuda = require("ddp.cuda")
local ddp = require("ddp")
local dist = require("ddp.dist")
local environment = require("ddp.tools.doctor.environment")
local gpus = require("ddp.tools.doctor.gpu")
local report = require("ddp.tools.doctor.self_test.report")
local runner = require("ddp.tools.doctor.self_test.runner")
local two_ranks = require("ddp.tools.doctor.two_ranks")

local self_test = {}

--- The modules in families/. Each comes after those that it relies on, so the first failure is the one to read.
local FAMILIES = "memory pointwise reductions indexing random matmul linalg convolution norms losses attention"
  .. " recurrent fusion optimizers collectives training"

--- All ranks run these together. Each runs the others alone, on its own GPU.
local NEEDS_RANKS = { collectives = true, training = true }

--- Sizes are as for a GPU with this many where the driver does not tell.
local FEWEST_MULTIPROCESSORS = 2

local EXIT_USAGE = 2

--- Loading it starts a process. It is in engine/cli/check_monitor.c.
---@param name string? what runs from now on
local function announce(name)
  require("ddp.tools.doctor.self_test.monitor")(name)
end

---@param code integer
local function exit(code)
  announce(nil)
  dist.barrier() -- Rank 0 has printed.
  os.exit(code)
end

---@param list string names with commas between, or "" for all
---@return string[]
local function chosen_families(list)
  for name in list:gmatch("[^,]*") do
    if name ~= "" and not (" " .. FAMILIES .. " "):find(" " .. name .. " ", 1, true) or list:find("^,+$") then
      if dist.rank() == 0 then
        io.stderr:write(('ddp-lua: --self-test has no family "%s"; there are: %s\n'):format(name, FAMILIES))
      end
      exit(EXIT_USAGE)
    end
  end
  local chosen = {}
  for name in FAMILIES:gmatch("%S+") do
    chosen[#chosen + 1] = (list == "" or ("," .. list .. ","):find("," .. name .. ",", 1, true)) and name or nil
  end
  return chosen
end

--- This rank's GPU and its description, or nil and why it has none.
---@return ddp.doctor.Gpu?
---@return string
local function own_gpu()
  local succeeded, device = pcall(dist.device)
  if not succeeded or device == "cpu" then
    local reason = environment.gather().why_no_gpu or (succeeded and "--device cpu rules it out" or device)
    return nil, "none: " .. report.detail(reason)
  end
  local model, multiprocessors = gpus.details(tonumber(device:match("%d+$")) or 0)
  return { device = device, multiprocessors = math.max(multiprocessors or 0, FEWEST_MULTIPROCESSORS) },
    model or "one that no NVIDIA driver describes"
end

--- Runs and prints families.
---@param families string[]
---@param gpu ddp.doctor.Gpu
---@return boolean # whether they passed
local function run_families(families, gpu)
  local has_passed, broke_gpu = true, nil
  for _, family in ipairs(families) do
    if broke_gpu then
      dist.print(report.row(family, "not run: the GPU takes no more work since " .. broke_gpu))
    else
      local started = ddp.time()
      local outcome = NEEDS_RANKS[family] and runner.run(family, gpu, announce)
        or dist.solo(runner.run, family, gpu, announce)
      announce(nil) -- A rank that waits for a slower one is not at fault.
      local outcomes = dist.all_gather_object(outcome)
      local text, is_right = report.family(family, outcomes, ddp.time() - started)
      dist.print(text)
      has_passed = has_passed and is_right
      for _, of_rank in ipairs(outcomes) do
        broke_gpu = broke_gpu or of_rank.broke_gpu
      end
    end
  end
  local transport = environment.gather().gpu_transport
  if transport then
    dist.print(report.row("transport", ("%s, between %d ranks"):format(transport, dist.world_size())))
  end
  return has_passed
end

--- What the ranks that one process starts run.
---@param list string
function self_test.run_for_parent(list)
  announce("its start")
  exit(run_families(chosen_families(list), (assert(own_gpu()))) and 0 or 1)
end

---@param families string[]
---@param timeout number
---@return boolean # whether they passed
local function run_on_two_ranks(families, timeout)
  if not two_ranks.can_start() then
    dist.print(report.row(table.concat(families, ", "), "not run: the launcher has started only one rank"))
    return true
  end
  local code = ("require('ddp.tools.doctor.self_test').run_for_parent('%s')"):format(table.concat(families, ","))
  local output, succeeded = two_ranks.run(("--device cuda --timeout %g"):format(timeout), code)
  for line in output:gmatch("[^\n]+") do
    print(line:find("^  ") and report.anonymous(line) or report.row("two ranks", report.detail(line)))
  end
  return succeeded
end

--- What is right, but slower than it should be.
local function print_notes()
  local stats, why_no_fusion = cuda.stats(), environment.gather().why_no_gpu_fusion
  if why_no_fusion then
    dist.print(report.row("note", "operators run one by one, because " .. report.detail(why_no_fusion)))
  end
  if stats.slow_matmuls + stats.slow_convolutions > 0 then
    local text = "cuBLASLt refused %d product(s) and cuDNN %d pass(es), which ran another way"
    dist.print(report.row("note", text:format(stats.slow_matmuls, stats.slow_convolutions)))
  end
end

--- All ranks call it. It ends the job, with 1 if anything differs or a rank has no GPU.
---@param list string the families with commas between, or "" for all
---@param timeout number seconds for one check
function self_test.run(list, timeout)
  local families, started = chosen_families(list), ddp.time()
  announce("its start")
  local gpu, description = own_gpu()
  dist.print(report.heading(dist.all_gather_object(environment.gather()), dist.all_gather_object(description)))
  if not dist.all(gpu ~= nil) then
    dist.print("FAILED: the self-test needs a GPU for each rank.")
    exit(1)
  end
  local here, elsewhere = {}, {}
  for _, family in ipairs(families) do
    table.insert(NEEDS_RANKS[family] and dist.world_size() == 1 and elsewhere or here, family)
  end
  local has_passed = run_families(here, assert(gpu))
  announce(nil)
  if elsewhere[1] then
    has_passed = run_on_two_ranks(elsewhere, timeout) and has_passed
  end
  print_notes()
  dist.print(("\n%s in %.0f s."):format(has_passed and "Passed" or "FAILED", ddp.time() - started))
  exit(has_passed and 0 or 1)
end

return self_test
