--- Keeps the ranks' loaders in step where they send nothing themselves: those with a `batch_size`.
---
--- At each fetch, loaders and data sets note a fingerprint of their samples and order. The notes travel in the next
--- optimiser step's message, which raises if they differ. They count only if all ranks fetched from as many loaders, up
--- to the same positions: a rank that evaluated alone meanwhile puts the check off by one step.
---
--- A rank has skipped a batch if it has fetched more often than the others from its latest loader, and stands elsewhere
--- in it. Only `no_sync` and `join` allow that.
---
--- At a prompt, a line that fails can leave one rank an epoch ahead. That is no mistake of the script's, so `realign`
--- repairs it before any step sees it.
local errors = require("ddp.internal.errors")
local host_collectives = require("ddp.dist.host_collectives")

local C = require("ddp.internal.native").C

local consistency = {}

--- By loader or data set, since the last step.
---@type table<table, { fingerprint: ddp.data.Fingerprint, position: integer, fetches: integer }>
local noted = setmetatable({}, { __mode = "k" })

local NO_FETCH = { position = 0, fetches = 0 }

--- The note of the loader that fetched last.
local latest = NO_FETCH

--- Whether `no_sync` has run since the last step, and how many joins are running.
local has_paused, joins = false, 0

--- At a prompt, a name for each loader that is the same on all ranks: the line that made it, and its place in it.
---@type table<table, string>
local names = setmetatable({}, { __mode = "k" })
local prompt_line, made_in_line = 0, 0

---@param owner table a loader or a data set
---@param fingerprint ddp.data.Fingerprint
---@param position integer? how far a loader has come in its epoch
function consistency.note(owner, fingerprint, position)
  local fetches = noted[owner] and noted[owner].fetches or 0
  noted[owner] = { fingerprint = fingerprint, position = position or 0, fetches = fetches + 1 }
  latest = position and noted[owner] or latest
end

function consistency.note_no_sync()
  has_paused = true
end

---@param change 1|-1 as a join begins or ends
function consistency.note_join(change)
  joins = joins + change
  consistency.forget()
end

--- What ranks compare.
---@return boolean may_be_uneven
---@return integer count of the loaders that fetched; the rest counts only if that is the same
---@return integer progress how far they came
---@return integer digest which counts only between ranks with the same progress
---@return integer fetches from the latest loader
---@return integer position in it
function consistency.totals()
  local count, progress, digest = 0, 0, 0
  for _, note in next, noted do
    count, progress, digest = count + 1, progress + note.position, digest + note.fingerprint.digest
  end
  return has_paused or joins > 0, count, progress, digest, latest.fetches, latest.position
end

function consistency.forget()
  latest, has_paused = NO_FETCH, false
  for owner in next, noted do
    noted[owner] = nil
  end
end

--- A collective: a line for each different text, with the first rank that gave it.
---@param call string
---@param own string
---@param group integer?
---@return string
function consistency.rows_by_rank(call, own, group)
  local lines, is_shown = {}, {}
  for _, line in ipairs(host_collectives.gather_texts(call, ("  rank %d  %s"):format(C.ddp_job_rank(), own), group)) do
    local text = line:match("^  rank %d+  (.*)$")
    if text and not is_shown[text] then
      lines[#lines + 1], is_shown[text] = line, true
    end
  end
  return table.concat(lines, "\n")
end

--- All ranks of the group call it. The notes stay, so that a `pcall` around each step cannot hide it.
---@param group integer
function consistency.raise_skipped(group)
  local own = ("took %d since the last step, up to sample %d of the epoch"):format(latest.fetches, latest.position)
  errors.raise(
    "step: the ranks are at different batches, so nothing was changed:\n%s\nNo rank may skip a batch alone, as after "
      .. "an error that pcall caught. Skip it on all ranks; or, to let them take different numbers of batches, train "
      .. "inside model:join",
    consistency.rows_by_rank("step", own, group)
  )
end

--- All active ranks of the group call it when their digests differed.
---@param group integer
function consistency.raise_order(group)
  local summaries, advice = {}, {}
  for _, note in next, noted do
    summaries[#summaries + 1] = note.fingerprint.summary
    if note.fingerprint.advice and not advice[note.fingerprint.advice] then
      advice[#advice + 1], advice[note.fingerprint.advice] = note.fingerprint.advice, true
    end
  end
  table.sort(summaries)
  table.sort(advice)
  consistency.forget()
  errors.raise(
    "step: the ranks share a loader's batches, but list its samples differently, so nothing was changed:\n%s\n%s",
    consistency.rows_by_rank("step", table.concat(summaries, "; "), group),
    table.concat(advice, "\n")
  )
end

function consistency.begin_prompt_line()
  prompt_line, made_in_line = prompt_line + 1, 0
end

--- Lets `realign` find a loader. Outside a prompt it does nothing.
---@param loader ddp.data.Loader
---@param samples integer
function consistency.register(loader, samples)
  if prompt_line > 0 then
    made_in_line = made_in_line + 1
    names[loader] = ("%d.%d.%d"):format(prompt_line, made_in_line, samples)
  end
end

--- A collective. Each loader whose position differs between ranks goes to the first epoch that none of them has begun.
---@param call string
function consistency.realign(call)
  local own = {}
  for loader, name in pairs(names) do
    local begun = loader.epochs_done + (loader.iterator and 1 or 0)
    own[name] = { done = loader.epochs_done, begun = begun, position = loader.position }
  end
  local all = host_collectives.gather_values(call, own)
  for loader, name in pairs(names) do
    local here, differs, begun = own[name], false, 0
    for _, of_rank in ipairs(all) do
      local there = of_rank[name] or here
      differs = differs or there.done ~= here.done or there.begun ~= here.begun or there.position ~= here.position
      begun = math.max(begun, there.begun)
    end
    if differs then
      loader.epochs_done, loader.position, loader.iterator = begun, 0, nil
    end
  end
end

return consistency
