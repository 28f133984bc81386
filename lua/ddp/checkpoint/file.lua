--- Brings each rank's named tensors into one file, and back. Only rank 0 touches the file.
---
--- Rank 0's tensors have their own names. One that another rank has with other contents is stored again, as
--- "rank3/NAME". So what ranks share is stored once, whatever it is. A split tensor is stored whole, as rank 0's.
local Transfer = require("ddp.checkpoint.transfer")
local all_or_nothing = require("ddp.checkpoint.all_or_nothing")
local codec = require("ddp.checkpoint.codec")
local ddp = require("ddp")
local dist = require("ddp.dist")
local errors = require("ddp.internal.errors")
local files = require("ddp.internal.files")
local host_collectives = require("ddp.dist.host_collectives")
local native = require("ddp.internal.native")
local operators = require("ddp.internal.operators")

local C = native.C

local file = {}

local VERSION = 1
local VERSION_KEY, RANKS_KEY = "ddp.checkpoint.version", "ddp.checkpoint.ranks"

--- One line for each tensor that is not split: its name, a tab, its form and its digest.
---@param call string
---@param tensors table<string, ddp.Tensor>
---@return string
local function manifest(call, tensors)
  local lines = {}
  for _, name in ipairs(codec.sorted_keys(tensors)) do
    local tensor = tensors[name]
    if not tensor.split_dim then
      lines[#lines + 1] = ("%s\t%s:%s\n"):format(name, Transfer.form_of(tensor), operators.content_digest(tensor, call))
    end
  end
  return table.concat(lines)
end

--- Makes one rank's tensor something that rank 0 can write. All but a scalar stay where they are until it does.
---@param rank integer
---@param form string
---@param tensor ddp.Tensor? on that rank
---@return ddp.Tensor
local function held_by(rank, form, tensor)
  local dtype, shape = Transfer.parse_form(form)
  local rows, is_holder = shape[1], C.ddp_job_rank() == rank
  shape[1] = rows and 0
  local stand_in = ddp.zeros(shape, { dtype = dtype, device = "cpu" })
  if rows then
    return operators.held_by_rank(is_holder and tensor or stand_in, rank, rows)
  end
  return dist.broadcast(is_holder and stand_in:copy_(tensor) or stand_in, rank)
end

--- Adds the tensors in which other ranks differ from rank 0.
---@param call string
---@param tensors table<string, ddp.Tensor>
local function add_other_ranks(call, tensors)
  local own = all_or_nothing.run(call, function()
    return manifest(call, tensors)
  end)
  local first, differing = {}, {}
  for line in host_collectives.broadcast_text(call, own, 0):gmatch("[^\n]*\n") do
    first[line] = true
  end
  for line in own:gmatch("[^\n]*\n") do
    differing[#differing + 1] = not first[line] and line or nil
  end
  for position, lines in ipairs(all_or_nothing.gather(call, table.concat(differing))) do
    for name, form in lines:gmatch("([^\t]*)\t([^\n]*)\n") do
      tensors[("rank%d/%s"):format(position - 1, name)] = held_by(position - 1, form, tensors[name])
    end
  end
end

---@param call string
---@param path string
---@param tensors table<string, ddp.Tensor> this rank's
function file.write(call, path, tensors)
  local ranks = C.ddp_job_size()
  all_or_nothing.require_same_split(call, tensors)
  if ranks > 1 then
    add_other_ranks(call, tensors)
  end
  all_or_nothing.run(call, function()
    local metadata = { [VERSION_KEY] = tostring(VERSION), [RANKS_KEY] = tostring(ranks) }
    files.write(C.ddp_job_rank() == 0 and path or nil, tensors, metadata, true)
  end)
end

---@param path string
---@return table<string, ddp.Tensor>
---@return integer ranks
local function open(path)
  local tensors, metadata = ddp.load(path, { mmap = true })
  local version = type(metadata) == "table" and metadata[VERSION_KEY]
  if not version then
    errors.raise(
      "%s holds tensors, but is no checkpoint; for weights, call model:load_state_dict(ddp.load(path))",
      path
    )
  elseif version:find("^%d+$") and tonumber(version) > VERSION then
    local message = "%s has format version %s, but ddp-lua %s reads versions up to %d; "
      .. "use a newer ddp-lua, or take the weights out with ddp.load"
    errors.raise(message, path, version, ddp.version, VERSION)
  elseif not metadata.ddp_checksum then
    errors.raise("%s is damaged: it has lost its checksum", path)
  elseif not version:find("^[1-9]%d*$") or not (metadata[RANKS_KEY] or ""):find("^[1-9]%d?%d?%d?%d?%d?%d?$") then
    errors.raise("%s is damaged: its format version or its number of ranks is no number from 1", path)
  end
  for name in pairs(tensors) do
    if name:find("%c") then
      errors.raise("%s is damaged: the name of a tensor holds a control character", path)
    end
  end
  return tensors, tonumber(metadata[RANKS_KEY]) --[[@as integer]]
end

--- What a file holds for this rank. The descriptions have their values, and all other tensors are placeholders.
---@class ddp.checkpoint.Share
---@field transfer ddp.checkpoint.Transfer
---@field tensors table<string, ddp.Tensor>
---@field ranks integer that saved it
---@field is_resized boolean whether that is another number than now
---@field first table<string, ddp.Tensor> rank 0's
---@field of_rank table<integer, table<string, ddp.Tensor>> what differed from rank 0's
---@field varies table<string, boolean> on as many ranks: the names under which those differed

--- Each rank reads the part that it saved. On another number of ranks, all read rank 0's, but rank r takes the random
--- state of rank r % N, where N ranks saved the file.
---@param call string
---@param path string
---@return ddp.checkpoint.Share
function file.read(call, path)
  local mapped, ranks = {}, 0
  all_or_nothing.run(call, function()
    if C.ddp_job_rank() == 0 then
      mapped, ranks = open(path)
    end
  end)
  local share = { transfer = Transfer.new(call, mapped), tensors = {}, first = {}, of_rank = {}, varies = {} }
  share.ranks = host_collectives.combine(call, "DDP_MAX", ranks)
  share.is_resized = share.ranks ~= C.ddp_job_size()
  local descriptions, own = {}, {}
  for name, tensor in pairs(share.transfer.placeholders) do
    local rank, rest = name:match("^rank(%d+)/(.*)$")
    rank, rest = tonumber(rank), rest or name
    local is_own = rank == C.ddp_job_rank() % share.ranks
    if rest == "checkpoint/description" or (rest == "checkpoint/random" and (is_own or not rank)) then
      descriptions[#descriptions + 1] = { from = tensor, into = ddp.empty_like(tensor, { device = "cpu" }) }
      tensor = descriptions[#descriptions].into
    end
    if not rank then
      share.first[name], share.tensors[name] = tensor, tensor
    elseif rest ~= "checkpoint/random" then
      share.of_rank[rank] = share.of_rank[rank] or {}
      share.of_rank[rank][rest] = tensor
    end
    if rank and (rest == "checkpoint/random" or not share.is_resized) then
      share.varies[rest], own[rest] = true, is_own and tensor or own[rest]
    end
  end
  for name, tensor in pairs(own) do
    share.tensors[name] = tensor
  end
  all_or_nothing.run(call, function()
    share.transfer:fill(descriptions)
  end)
  return share
end

return file
