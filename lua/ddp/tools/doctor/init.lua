--- `ddp-lua --doctor`: every rank describes its environment, and rank 0 prints that with advice.
local advice = require("ddp.tools.doctor.advice")
local dist = require("ddp.dist")
local environment = require("ddp.tools.doctor.environment")
local timing = require("ddp.tools.doctor.timing")
local two_ranks = require("ddp.tools.doctor.two_ranks")
local units = require("ddp.tools.units")

local doctor = {}

---@param versions table<string, string>
---@return string
function doctor.versions_text(versions)
  local parts = {}
  for _, component in ipairs(advice.COMPONENTS) do
    local version = versions[component]
    parts[#parts + 1] = version and (version:find(component, 1, true) and version or component .. " " .. version)
  end
  return table.concat(parts, ", ") .. (versions.oneDNN and "" or ", no oneDNN")
end

---@param first ddp.doctor.Environment a host's first rank
---@return string[][]
local function host_rows(first)
  local bfloat16 = first.vectors:find("bf16") and "bfloat16 in hardware" or "no bfloat16 in hardware"
  return {
    { "versions", doctor.versions_text(first.versions) },
    { "processor", ("%s, %d usable core(s)"):format(first.processor, first.usable_cores) },
    { "vectors", ("%s; %s"):format(first.vectors ~= "" and first.vectors or "none", bfloat16) },
    { "memory", units.bytes(first.memory_bytes) .. " at most" },
    { "GPUs", first.why_no_gpu and "none: " .. first.why_no_gpu or table.concat(first.gpus, ", ") },
  }
end

---@param ranks ddp.doctor.Environment[]
---@return string[][]
local function rank_rows(ranks)
  local rows = { { "rank", "host", "device", "threads", "cores", "bound to CPUs" } }
  for position, rank in ipairs(ranks) do
    local row = { position - 1, rank.host, rank.device, rank.threads, rank.own_cores, rank.cpus }
    for column, cell in ipairs(row) do
      row[column] = tostring(cell)
    end
    rows[position + 1] = row
  end
  return rows
end

---@param job ddp.doctor.Job
---@return string[][]
local function exchange_rows(job)
  if not job.timings[1] then
    return { { "all-reduce", "not timed; run ddp-lua -n 2 --doctor, or mpirun -np 2 ddp-lua --doctor" } }
  end
  local on_gpus = job.ranks[1].gpu_transport
  local rows = { { "transport", job.transport .. (on_gpus and "; between GPUs, " .. on_gpus or "") } }
  for _, timed in ipairs(job.timings) do
    local text = ("%s: latency %.1f us; %s in %.1f ms, bandwidth %.2f GB/s"):format(
      timed.device,
      timed.latency * 1e6,
      units.bytes(timed.bytes),
      timed.seconds * 1e3,
      timed.bytes / timed.seconds / 1e9
    )
    rows[#rows + 1] = { "all-reduce", text }
  end
  return rows
end

---@param job ddp.doctor.Job
---@return string
function doctor.report(job)
  local sections = {}
  local function add(title, rows)
    sections[#sections + 1] = title .. "\n  " .. table.concat(units.columns(rows), "\n  ")
  end
  for _, host in ipairs(advice.by_host(job.ranks)) do
    add("Host " .. host[1].host, host_rows(host[1]))
  end
  add("Ranks", rank_rows(job.ranks))
  local is_borrowed = #job.ranks == 1 and job.timings[1]
  add(is_borrowed and "Exchange, between two ranks started for it" or "Exchange", exchange_rows(job))
  local found = {}
  for position, line in ipairs(advice.of(job)) do
    found[position] = { "- " .. line }
  end
  add("Advice", found[1] and found or { { "Nothing looks wrong." } })
  return table.concat(sections, "\n\n")
end

--- All ranks call it.
function doctor.run()
  local job = { timings = dist.world_size() > 1 and timing.measure() or {} }
  job.ranks = dist.all_gather_object(environment.gather())
  job.transport = job.ranks[1].transport
  if #job.ranks == 1 and two_ranks.can_start() then
    local timings, detail = timing.in_new_job()
    if timings then
      job.timings, job.transport = timings, detail
    else
      job.launch_failure = detail
    end
  end
  dist.print(doctor.report(job))
end

return doctor
