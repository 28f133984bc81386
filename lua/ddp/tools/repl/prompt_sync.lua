--- Runs a prompt's lines in step on all ranks, and reports their outcomes from rank 0.
local call_site = require("ddp.internal.call_site")
local consistency = require("ddp.data.consistency")
local ffi = require("ffi")
local host_collectives = require("ddp.dist.host_collectives")
local interrupts = require("ddp.tools.repl.interrupts")
local native = require("ddp.internal.native")
local terminal = require("ddp.tools.repl.terminal")

local C = native.C

---@alias ddp.repl.Ending "finished"|"failed"|"interrupted"

local HOLD_SECONDS = 1

local prompt_sync = { count = C.ddp_job_size(), is_first = C.ddp_job_rank() == 0 }

---@type string[]
local held = {}
local held_until = 0

--- mpirun relays each rank's output at its own pace, so it could land after the next prompt. What the other ranks print
--- in a short line therefore travels with their results.
local function hold_printing()
  local print_now = print
  rawset(_G, "print", function(...)
    if C.ddp_time() >= held_until then
      io.stdout:write(table.concat(held))
      held = {}
      return print_now(...)
    end
    local texts = { ... }
    for position = 1, select("#", ...) do
      texts[position] = tostring(texts[position])
    end
    held[#held + 1] = table.concat(texts, "\t") .. "\n"
  end)
end

--- Gives every rank rank 0's entry, or nil at the end of the input.
---@param entry string?
---@return string?
function prompt_sync.share(entry)
  entry = host_collectives.broadcast_text("the prompt", entry or "", 0, nil, { deadline = false })
  interrupts.clear()
  -- No rank starts before all have forgotten an earlier Ctrl-C, so a new one stops them all.
  call_site.collective(C.ddp_job_meet_without_deadline, 0, "the prompt")
  return entry ~= "" and entry or nil
end

function prompt_sync.begin_line()
  if terminal.is_relayed and not prompt_sync.is_first then
    if held_until == 0 then
      hold_printing()
    end
    held_until = C.ddp_time() + HOLD_SECONDS
  end
  consistency.begin_prompt_line()
  C.ddp_job_begin_line()
end

--- As "rank 2" or "ranks 0, 3-5".
---@param ranks integer[] ascending
---@return string
local function label_of(ranks)
  local runs, first = {}, ranks[1]
  for position, rank in ipairs(ranks) do
    if ranks[position + 1] ~= rank + 1 then
      runs[#runs + 1], first = first == rank and tostring(rank) or first .. "-" .. rank, ranks[position + 1]
    end
  end
  return (#ranks == 1 and "rank " or "ranks ") .. table.concat(runs, ", ")
end

---@class ddp.repl.Outcome
---@field ending ddp.repl.Ending
---@field text string
---@field printed string what the rank printed and held back
---@field ranks integer[] the ranks that had this outcome

--- The report of a mismatch, without this rank's line and traceback.
---@param outcome ddp.repl.Outcome
---@return string?
local function mismatch_of(outcome)
  return outcome.ending == "failed" and outcome.text:gsub("\nstack traceback:.*", ""):match("ranks disagree.*\n.*")
    or nil
end

--- Whether a rank failed only because another had left the line, `backward` or `join`.
---@param outcome ddp.repl.Outcome
---@return boolean
local function is_consequence(outcome)
  local report = mismatch_of(outcome) or ""
  return (report:find("  end of the line") or report:find("  an error in")) ~= nil
end

--- Ranks with the same outcome share one.
---@param outcomes ddp.repl.Outcome[] by rank
---@return ddp.repl.Outcome[]
local function grouped(outcomes)
  local groups, by_text, interruption, has_cause = {}, {}, nil, false
  for _, outcome in ipairs(outcomes) do
    interruption = interruption or outcome.ending == "interrupted" and outcome
    has_cause = has_cause or outcome.ending == "failed" and not is_consequence(outcome)
  end
  for position, outcome in ipairs(outcomes) do
    if interruption and is_consequence(outcome) then
      outcome = interruption
    elseif has_cause and is_consequence(outcome) then
      outcome.text = outcome.text:gsub("ranks disagree.*", "stopped in a collective, since another rank failed")
    end
    local key = mismatch_of(outcome) or outcome.ending .. outcome.text
    if not by_text[key] then
      groups[#groups + 1], by_text[key] = outcome, outcome
    end
    table.insert(by_text[key].ranks, position - 1)
  end
  return groups
end

---@param groups ddp.repl.Outcome[]
local function write(groups)
  for _, group in ipairs(groups) do
    local text = group.text
    -- A mismatch names the ranks itself.
    if #groups > 1 and text ~= "" and not mismatch_of(group) then
      text = label_of(group.ranks) .. ":" .. (text:find("\n") and ("\n" .. text):gsub("\n", "\n  ") or " " .. text)
    end
    -- mpirun would not keep the order of two streams either.
    local stream = (group.ending == "finished" or terminal.is_relayed) and io.stdout or io.stderr
    stream:write(text, text ~= "" and "\n" or "")
    stream:flush()
  end
end

--- Waits until all ranks are through with the line, and shows how it ended on each.
---@param ending ddp.repl.Ending
---@param text string
---@return boolean # whether it finished on all
function prompt_sync.end_line(ending, text)
  io.stdout:flush()
  io.stderr:flush()
  native.check(C.ddp_job_end_line())
  -- Collectives in the background have ended by now, and may have failed.
  while C.ddp_job_wait(0) ~= C.DDP_OK do
    if ending == "finished" then
      ending, text = "failed", ffi.string(C.ddp_last_error())
    end
  end
  if interrupts.clear() and prompt_sync.is_first and terminal.is_interactive then
    io.stdout:write("\n") -- After the ^C.
  end
  local own = { ending = ending, text = text, printed = table.concat(held), ranks = {} }
  held = {}
  local outcomes, has_finished = host_collectives.gather_values("the prompt", own), true
  for _, outcome in ipairs(outcomes) do
    has_finished = has_finished and outcome.ending == "finished"
    io.stdout:write(prompt_sync.is_first and outcome.printed or "")
  end
  if not has_finished then
    consistency.realign("the prompt")
  end
  if prompt_sync.is_first then
    io.stdout:flush()
    write(grouped(outcomes))
  end
  return has_finished
end

return prompt_sync
