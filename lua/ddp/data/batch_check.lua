--- The one message that ranks exchange for a global batch. It tells them whether they are at the same batch of the same
--- data, and whether loading failed anywhere. Either all go on or all raise.
local call_site = require("ddp.internal.call_site")
local consistency = require("ddp.data.consistency")
local digest = require("ddp.data.digest")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local fingerprint = require("ddp.data.fingerprint")
local host_collectives = require("ddp.dist.host_collectives")
local loading = require("ddp.data.loading")
local native = require("ddp.internal.native")
local passes = require("ddp.data.passes")
local unwind = require("ddp.internal.unwind")

local C = native.C

local batch_check = {}

local CALL = "global batch"
local FAILED, WANTS_WHOLE, DOUBTS_DATA = 1, 2, 4
local COMPARED_SAMPLES = 32

local SAME_DATA = "A loader shares one data set among the ranks, so give every rank the whole of it, made with one "
  .. "seed. To make one batch of rows that differ by rank, use dist.from_share."

--- How many samples of each user's data set are yet to be compared, once that has begun.
---@type table<table, integer>
local uncompared = setmetatable({}, { __mode = "k" })

---@type any
local message = ffi.new("ddp_batch_message")

--- What a rank has to tell.
---@class ddp.data.Outcome
---@field succeeded boolean
---@field result any or the error
---@field form integer? a digest of the shapes and dtypes
---@field contents integer? a digest of values that must be the same on all ranks
---@field is_whole boolean? whether the result is all of the batch
---@field wants_whole boolean? whether its share cannot be a part of one process's batch

--- Whether the order of the samples may change from epoch to epoch.
---@param run ddp.data.Run
---@return boolean
local function order_varies(run)
  local loader = run.loader
  return loader.shuffle or run.is_stream or loader.sampler ~= nil or loader.batch_sampler ~= nil
end

---@param problem string
---@param own string what this rank has
---@param advice string
local function refuse(problem, own, advice)
  fingerprint.forget_all()
  errors.raise("Loader: %s:\n%s\n%s", problem, consistency.rows_by_rank(CALL, own), advice)
end

---@param run ddp.data.Run
---@param batch ddp.data.Batch
---@return string
local function place_text(run, batch)
  local samples = batch.length == 0 and ("the end, after %d samples"):format(batch.start)
    or ("samples %d to %d"):format(batch.start + 1, batch.start + batch.length)
  return ("%s of epoch %d, with seed %d"):format(samples, run.pass.epoch, run.pass.seed)
end

---@param run ddp.data.Run
---@param batch ddp.data.Batch
---@param outcome ddp.data.Outcome
local function refuse_disagreement(run, batch, outcome)
  local loader, found = run.loader, fingerprint.of(run.loader.dataset)
  local is_in_step = message.place == 0 and message.epoch == 0
  if message.contents ~= 0 and (is_in_step or not run.is_stream) then
    local summary = run.is_stream and ("a stream whose first batch hashes to %08x"):format(outcome.contents or 0)
      or found.advice and found.summary
      or found.digest ~= 0 and ("%s, whose contents hash to %08x"):format(found.summary, found.digest)
      or ("a data set of %d samples"):format(run.count)
    refuse("the ranks' data sets differ", summary, found.advice or SAME_DATA)
  elseif not is_in_step then
    refuse(
      "the ranks are at different batches",
      place_text(run, batch),
      "All ranks must take every batch, with one seed and one batch size"
        .. (run.is_stream and ", from the same stream" or "")
        .. "; none may skip one, as after an error that pcall caught. Each call of batches() starts an epoch, so for "
        .. "work on one rank alone, make another loader."
    )
  end
  local own = loader.shuffle and "shuffled" or batch.digest and ("indices that hash to %08x"):format(batch.digest)
  refuse(
    "the ranks put the samples in different orders",
    own or "not shuffled",
    "Give the loader the same options on all ranks, and a sampler that does not depend on the rank."
  )
end

---@param outcome ddp.data.Outcome
local function raise_failure(outcome)
  local texts = host_collectives.gather_texts(CALL, outcome.succeeded and "" or ": " .. tostring(outcome.result))
  if not outcome.succeeded then
    unwind.resume(outcome.result)
  end
  for position, text in ipairs(texts) do
    if text ~= "" then
      errors.raise("Loader: rank %d could not load its samples of this batch%s", position - 1, text)
    end
  end
end

--- All ranks load the same few samples. One that a rank cannot load is left for the batch that holds it.
---@param run ddp.data.Run
local function compare_samples(run)
  local count, indices, own = math.min(run.count, COMPARED_SAMPLES), {}, {}
  for position = 1, count do
    indices[position] = 1 + math.floor((position - 1) * (run.count - 1) / math.max(count - 1, 1))
    local succeeded, sample = passes.try(run.pass, loading.sample, run, indices[position])
    own[position] = succeeded and fingerprint.of_value(sample)
  end
  local all = host_collectives.gather_values(CALL, own)
  for position, index in ipairs(indices) do
    for _, other in ipairs(all) do
      if other[position] and all[1][position] and other[position] ~= all[1][position] then
        local text = own[position] and ("hashes to %08x"):format(own[position]) or "cannot be loaded"
        refuse("the ranks' data sets differ", ("sample %d %s"):format(index, text), SAME_DATA)
      end
    end
  end
  uncompared[run.loader.dataset] = 0
end

--- Where all ranks load the whole, an epoch's batches are compared instead: further calls might change later samples.
---@param run ddp.data.Run
---@param batch ddp.data.Batch
---@param values any[]
local function compare_batch(run, batch, values)
  local dataset, own = run.loader.dataset, fingerprint.of_value(values)
  for _, other in ipairs(host_collectives.gather_values(CALL, own)) do
    if other ~= own then
      refuse("the ranks' data sets differ", ("%s hash to %08x"):format(place_text(run, batch), own), SAME_DATA)
    end
  end
  uncompared[dataset] = (uncompared[dataset] or run.count) - batch.length
end

--- A loader that rank 0 has used alone is some epochs ahead there, as it would be in one process.
---@param run ddp.data.Run
local function take_first_ranks_epoch(run)
  local loader, pass = run.loader, run.pass
  local first = host_collectives.gather_values(CALL, { pass.epoch, pass.seed })[1]
  pass.epoch, pass.seed, loader.epochs_done, loader.seed = first[1], first[2], first[1] - 1, first[2]
end

--- A collective.
---@param run ddp.data.Run
---@param batch ddp.data.Batch
---@param outcome ddp.data.Outcome
---@return "agreed"|"forms differ"|"whole"|"again" # "whole" if any rank wants it; "again" if the epoch has changed
function batch_check.exchange(run, batch, outcome)
  local loader, pass = run.loader, run.pass
  local found = fingerprint.of(loader.dataset)
  local is_unproven = found.is_opaque and not run.is_stream and (uncompared[loader.dataset] or 1) > 0
  local is_doubtful = is_unproven and (found.may_ask_rank or C.ddp_job_local_rank() ~= C.ddp_job_rank())
  message.place = digest.number(digest.number(0, batch.start), batch.length)
  message.order = batch.digest or loader.shuffle and 1 or 0
  message.epoch = digest.number(digest.number(0, pass.epoch), pass.seed)
  message.contents = outcome.contents or digest.number(found.digest, run.count or 0)
  message.surroundings = is_unproven and found.surroundings or 0
  message.form = outcome.form or 0
  message.flags = (outcome.succeeded and 0 or FAILED)
    + (outcome.wants_whole and WANTS_WHOLE or 0)
    + (is_doubtful and DOUBTS_DATA or 0)
  native.check(call_site.call_from(run.site, C.ddp_batch_exchange, message))

  local has_failed = bit.band(message.flags, FAILED) ~= 0
  local data_differs = message.contents ~= 0 and not (has_failed and run.is_stream)
  if message.place ~= 0 or message.order ~= 0 or data_differs or (message.epoch ~= 0 and order_varies(run)) then
    refuse_disagreement(run, batch, outcome)
  elseif message.epoch ~= 0 then
    take_first_ranks_epoch(run)
    return "again"
  elseif has_failed then
    raise_failure(outcome)
  end
  local answer = bit.band(message.flags, WANTS_WHOLE) ~= 0 and "whole"
    or message.form ~= 0 and "forms differ"
    or "agreed"
  local is_doubted = message.surroundings ~= 0 or bit.band(message.flags, DOUBTS_DATA) ~= 0
  if is_doubted and outcome.is_whole then
    compare_batch(run, batch, outcome.result)
  elseif is_doubted and batch.length > 0 then
    compare_samples(run)
  end
  return answer
end

return batch_check
