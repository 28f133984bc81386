--- Loads one process's batch on several ranks, as split tensors. It takes the first way that gives that batch:
---
---   1. Each rank loads and stacks its share. Only lists of strings are sent.
---   2. Each rank loads its share and sends it to all, which stack the whole: for a `collate_fn`, and where the shares
---      came out with different dtypes or shapes.
---   3. Every rank loads the whole: a stream, a `get_batch` that may mix samples, draws or whose results are not rows,
---      samples that cannot be sent, and a data set that holds split tensors or keeps state.
local batch_check = require("ddp.data.batch_check")
local datasets = require("ddp.data.datasets")
local digest = require("ddp.data.digest")
local errors = require("ddp.internal.errors")
local fingerprint = require("ddp.data.fingerprint")
local handle = require("ddp.internal.handle")
local loading = require("ddp.data.loading")
local operators = require("ddp.internal.operators")
local passes = require("ddp.data.passes")
local share = require("ddp.data.share")
local transfer = require("ddp.data.transfer")

local C = require("ddp.internal.native").C

local global_batch = {}

--- One rank's share, as it is loaded and looked at.
---@class ddp.data.Share: ddp.data.Outcome
---@field length integer
---@field samples any[][]?
---@field texts table<integer, string[]>? its lists of strings, by a digest of their place
---@field is_ambiguous boolean? whether something else than the first dimension has as many positions as it has samples

---@param own ddp.data.Share
---@param tensor ddp.Tensor
---@param place integer
---@return integer
local function tensor_form(own, tensor, place)
  local form = digest.text(place, tensor.dtype)
  local info = handle.describe(tensor)
  if info.ndim == 0 or info.shape[0] ~= own.length or info.split_dim > 0 or info.is_sparse then
    own.wants_whole = true
  end
  for dim = 1, info.ndim - 1 do
    form = digest.number(form, tonumber(info.shape[dim]) --[[@as number]])
    own.is_ambiguous = own.is_ambiguous or info.shape[dim] == own.length
  end
  return form
end

---@param own ddp.data.Share
---@param value table
---@return boolean
local function is_list_of_texts(own, value)
  local count = 0
  for _, item in next, value do
    if type(item) ~= "string" then
      return false
    end
    count = count + 1
  end
  return count > 0 and count == #value and count == own.length
end

---@param key any
---@param outer integer the place of its table
---@return integer
local function place_of(key, outer)
  return type(key) == "number" and digest.number(outer, key) or digest.text(outer, tostring(key))
end

--- A digest of the dtypes and of all sizes but the number of samples.
---@param own ddp.data.Share
---@param fields table
---@param place integer a digest of the keys that lead to them
---@return integer
local function form_of(own, fields, place)
  local form = place
  for key, value in next, fields do
    local inner = place_of(key, place)
    if handle.is_tensor(value) then
      inner = tensor_form(own, value, inner)
    elseif type(value) ~= "table" then
      own.wants_whole = true
    elseif is_list_of_texts(own, value) then
      own.texts = own.texts or {}
      own.texts[inner], inner = table.move(value, 1, #value, 1, {}), inner + 1
    else
      own.is_ambiguous = own.is_ambiguous or #value == own.length
      inner = form_of(own, value, inner)
    end
    form = (form + inner) % 2 ^ 31
  end
  return form
end

--- Whether `get_batch` gives no rows for no indices. One that cannot tell is taken at its word.
---@param run ddp.data.Run
---@return boolean
local function gives_rows(run)
  local dataset, none = run.loader.dataset, { length = 0 }
  local succeeded, values = pcall(function()
    return { dataset:get_batch(datasets.index_tensor({}), run.pass) }
  end)
  if succeeded then
    form_of(none, values, 0)
  end
  return not none.wants_whole
end

---@param run ddp.data.Run
---@param batch ddp.data.Batch
---@param own ddp.data.Share
---@param offset integer
---@return any[]? values unless the samples must be stacked together
local function load_share(run, batch, own, offset)
  local loader, collectives, values = run.loader, C.ddp_batch_collectives(), nil
  if loading.is_by_batch(loader, batch) then
    values = loading.part(run, batch, offset, own.length)
    own.wants_whole = C.ddp_random_sample_has_drawn()
    own.form = form_of(own, values, 0)
    if own.is_ambiguous and not run.findings.gives_rows and fingerprint.of(loader.dataset).is_opaque then
      run.findings.gives_rows = gives_rows(run)
      own.wants_whole = own.wants_whole or not run.findings.gives_rows
    end
  else
    local kept_draws = fingerprint.of(loader.dataset).may_keep_state and operators.kept_generator_draws()
    own.samples = loading.samples(run, batch, offset, own.length)
    if kept_draws and kept_draws ~= operators.kept_generator_draws() then
      errors.raise(
        "Loader: the data set's samples draw one after another from a ddp.Generator, but each rank loads only some; "
          .. "draw from the default streams, or give the data set is_samplewise = false, so that every rank loads all"
      )
    end
    if not loader.collate_fn and batch.length >= C.ddp_job_size() then
      values = loading.collate(run, batch, offset, own.samples)
      own.form = form_of(own, values, 0)
    end
  end
  own.wants_whole = own.wants_whole or C.ddp_batch_collectives() ~= collectives
  return values
end

--- Puts all ranks' strings in place of this rank's.
---@param fields table
---@param place integer
---@param all table<integer, string[]>[] by rank
local function complete_texts(fields, place, all)
  for key, value in next, fields do
    local inner = place_of(key, place)
    if all[1][inner] then
      fields[key] = {}
      for _, texts in ipairs(all) do
        table.move(texts[inner], 1, #texts[inner], #fields[key] + 1, fields[key])
      end
    elseif type(value) == "table" then
      complete_texts(value, inner, all)
    end
  end
end

--- The host does not wait for a move: a GPU fetches from pinned memory while it still computes earlier steps.
---@param rows ddp.Tensor
---@param device string?
---@param length integer
---@return ddp.Tensor
local function from_share(rows, device, length)
  return (operators._from_share(device and rows:to(device) or rows, 1, length))
end

--- Any split is right, as every rank holds the whole. The first dimension of the batch's size is likely the batch's.
---@param whole ddp.Tensor
---@param device string?
---@param length integer
---@return ddp.Tensor
local function from_whole(whole, device, length)
  local dim = not (whole.split_dim or whole.is_sparse) and loading.dim_of_size(whole, length)
  local result = dim and operators._dist_split(whole, dim) or whole
  return device and result:to(device) or result
end

---@param run ddp.data.Run
---@param batch ddp.data.Batch
---@return any[]? values nil if the batch must be loaded again
---@return boolean? as_whole
local function load_by_shares(run, batch)
  local loader, offset, length = run.loader, share.bounds(batch.length)
  local own = { length = length }
  own.succeeded, own.result = passes.try(run.pass, load_share, run, batch, own, offset)
  if not own.succeeded and length == 0 then
    -- One process never asks for an empty batch, so that failure is not the script's.
    own.succeeded, own.wants_whole = true, true
  end
  local answer = batch_check.exchange(run, batch, own)
  if answer == "again" then
    return nil, false
  elseif answer == "agreed" and own.result then
    local values = loading.map(own.result, from_share, loader.device, batch.length)
    if own.texts then
      complete_texts(values, 0, assert(transfer.gather({ own.texts })))
    end
    return values
  end
  local samples = answer ~= "whole" and own.samples and transfer.gather(own.samples)
  if samples then
    local values = passes.run(run.pass, loading.collate, run, batch, 0, samples)
    return loading.map(values, from_whole, loader.device, batch.length)
  end
  run.findings.loads_whole = batch.length >= C.ddp_job_size()
  return nil, true
end

---@param run ddp.data.Run
---@param batch ddp.data.Batch
---@return any[]? values nil if the batch must be loaded again
local function load_whole(run, batch)
  local outcome = { is_whole = true }
  outcome.succeeded, outcome.result = passes.try(run.pass, loading.part, run, batch, 0, batch.length)
  if batch.samples and outcome.succeeded and not run.has_begun then
    outcome.contents = fingerprint.of_value(outcome.result)
  end
  if batch_check.exchange(run, batch, outcome) == "again" then
    return nil
  end
  return loading.map(outcome.result, from_whole, run.loader.device, batch.length)
end

--- Whether every rank is going to load the whole of a batch.
---@param run ddp.data.Run
---@param batch ddp.data.Batch
---@return boolean?
function global_batch.loads_whole(run, batch)
  local dataset = run.loader.dataset
  local found = fingerprint.of(dataset)
  return found.holds_split
    or found.keeps_state
    or run.is_stream
    or run.findings.loads_whole
    or (loading.is_by_batch(run.loader, batch) and not datasets.is_samplewise(dataset))
end

--- A collective.
---@param run ddp.data.Run
---@param batch ddp.data.Batch
---@return any[] # the values that the loader yields
function global_batch.load(run, batch)
  local as_whole, values = global_batch.loads_whole(run, batch), nil
  while not values do
    if as_whole then
      values = load_whole(run, batch)
    else
      values, as_whole = load_by_shares(run, batch)
    end
  end
  C.ddp_batch_set_latest(batch.length)
  return values
end

--- A collective at the end of an epoch whose length each rank has found out for itself.
---@param run ddp.data.Run
---@param position integer
function global_batch.finish(run, position)
  batch_check.exchange(run, { start = position, length = 0 }, { succeeded = true })
end

return global_batch
