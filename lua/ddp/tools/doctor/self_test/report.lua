--- The lines of the self-test's report. It is meant to be pasted in public, so it names no host, user or home folder.
local advice = require("ddp.tools.doctor.advice")
local doctor = require("ddp.tools.doctor")
local environment = require("ddp.tools.doctor.environment")

local report = {}

local MOST_FAILURES_SHOWN, LONGEST_DETAIL = 6, 400

---@param text string
---@return string
local function literally(text)
  return (text:gsub("%p", "%%%0"))
end

--- Cuts each path down to its file's name, and takes out this host's name.
---@param text string a message from anywhere
---@return string
function report.anonymous(text)
  local home = os.getenv("HOME") or ""
  text = #home > 1 and text:gsub(literally(home) .. "%f[/]", "/~") or text -- It may have spaces.
  text = (" " .. text):gsub("([%s(\"'=])%.*/[^%s:]*/", "%1.../"):sub(2)
  return (text:gsub("%f[%w]" .. literally(environment.host()) .. "%f[%W]", "HOST"))
end

--- A message as one anonymous line.
---@param text string
---@return string
function report.detail(text)
  text = report.anonymous(text):gsub("%s+", " ")
  return #text > LONGEST_DETAIL and text:sub(1, LONGEST_DETAIL) .. " ..." or text
end

---@param name string
---@param text string
---@return string
function report.row(name, text)
  return ("  %-12s %s"):format(name, text)
end

--- The different texts, each once, in order.
---@param ranks ddp.doctor.Environment[]
---@param text_of fun(rank: ddp.doctor.Environment): string
---@return string
local function distinct(ranks, text_of)
  local texts, is_seen = {}, {}
  for _, rank in ipairs(ranks) do
    local text = text_of(rank)
    texts[#texts + 1], is_seen[text] = not is_seen[text] and text or nil, true
  end
  return table.concat(texts, "; ")
end

---@param ranks ddp.doctor.Environment[]
---@param gpus string[] each rank's model
---@return string
function report.heading(ranks, gpus)
  local counts, models = {}, {}
  for _, model in ipairs(gpus) do
    models[#models + 1], counts[model] = not counts[model] and model or nil, (counts[model] or 0) + 1
  end
  for position, model in ipairs(models) do
    models[position] = #ranks > 1 and ("%d rank(s): %s"):format(counts[model], model) or model
  end
  local lines = {
    "Self-test of ddp-lua: the GPU against the CPU",
    report.row(
      "versions",
      distinct(ranks, function(rank)
        return doctor.versions_text(rank.versions)
      end)
    ),
    report.row(
      "processor",
      distinct(ranks, function(rank)
        return rank.processor
      end)
    ),
    report.row("GPU", table.concat(models, "; ")),
    report.row("ranks", ("%d, on %d host(s)"):format(#ranks, #advice.by_host(ranks))),
  }
  return table.concat(lines, "\n") .. "\n"
end

--- A family's line, and below it what failed. A check that failed on several ranks is shown for the first.
---@param family string
---@param outcomes ddp.doctor.Outcome[] by rank
---@param seconds number
---@return string
---@return boolean # whether it passed
function report.family(family, outcomes, seconds)
  local names, by_name = {}, {}
  for position, outcome in ipairs(outcomes) do
    for _, failure in ipairs(outcome.failures) do
      if not by_name[failure.name] then
        names[#names + 1], by_name[failure.name] = failure.name, { text = failure.text }
      end
      table.insert(by_name[failure.name], position - 1)
    end
  end
  local count = outcomes[1].count
  local summary = names[1] and ("FAILED  %d of %d checks"):format(#names, count) or ("ok      %d checks"):format(count)
  local lines = { report.row(family, ("%s, %.1f s"):format(summary, seconds)) }
  for position = 1, math.min(#names, MOST_FAILURES_SHOWN) do
    local failure = by_name[names[position]]
    local ranks = #failure == #outcomes and "all ranks" or "rank " .. table.concat(failure, ", ")
    local place = #outcomes > 1 and " on " .. ranks or ""
    lines[#lines + 1] = ("    %s%s: %s"):format(names[position], place, report.detail(failure.text))
  end
  if #names > MOST_FAILURES_SHOWN then
    lines[#lines + 1] = "    also " .. report.detail(table.concat(names, "; ", MOST_FAILURES_SHOWN + 1))
  end
  return table.concat(lines, "\n"), not names[1]
end

return report
