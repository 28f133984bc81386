--- Brings each rank's named tensors into one file, and back. Only rank 0 touches the file.
---
--- Rank 0's tensors have their own names. One that another rank has with other contents is stored again, as
--- "rank3/NAME". So what ranks share is stored once, whatever it is. A split tensor is stored whole, as rank 0's.
local all_or_nothing = require("ddp.checkpoint.all_or_nothing")
local codec = require("ddp.checkpoint.codec")
local ddp = require("ddp")
local dist = require("ddp.dist")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local handle = require("ddp.internal.handle")
local host_collectives = require("ddp.dist.host_collectives")
local native = require("ddp.internal.native")
local operators = require("ddp.internal.operators")

local C = native.C

local file = {}

local VERSION = 1
local VERSION_KEY, RANKS_KEY = "ddp.checkpoint.version", "ddp.checkpoint.ranks"

---@param tensor ddp.Tensor
---@return string
local function form_of(tensor)
  return tensor.dtype .. ":" .. table.concat(tensor.shape, ",")
end

---@param tensor ddp.Tensor
---@return string
local function fingerprint(tensor)
  local on_host, digest = tensor:to("cpu"):contiguous(), ffi.new("uint64_t[2]")
  native.check(C.ddp_tensor_digest(handle.pointer(on_host), digest))
  return form_of(on_host) .. ":" .. bit.tohex(digest[0]) .. bit.tohex(digest[1])
end

--- One line for each name: the name, a tab, and what `describe` says of its tensor.
---@param tensors table<string, ddp.Tensor>
---@param describe fun(tensor: ddp.Tensor): string
---@return string
local function manifest(tensors, describe)
  local lines = {}
  for position, name in ipairs(codec.sorted_keys(tensors)) do
    lines[position] = name .. "\t" .. describe(tensors[name]) .. "\n"
  end
  return table.concat(lines)
end

--- Broadcasts the tensors of a manifest, one at a time.
---@param lines string
---@param root integer
---@param tensors table<string, ddp.Tensor> the root's
---@param receive fun(name: string, tensor: ddp.Tensor)
local function send(lines, root, tensors, receive)
  for name, dtype, sizes in lines:gmatch("([^\t\n]*)\t(%w+):([%d,]*)[^\n]*\n") do
    local shape = {}
    for size in sizes:gmatch("%d+") do
      shape[#shape + 1] = tonumber(size)
    end
    -- A broadcast counts as a change, even on its root.
    local tensor = ddp.empty(shape, { dtype = dtype, device = "cpu" })
    if C.ddp_job_rank() == root then
      tensor:copy_(tensors[name])
    end
    receive(name, dist.broadcast(tensor, root))
  end
end

--- Gives rank 0 the whole of each split tensor. The other ranks then have nothing to say about it.
---@param call string
---@param tensors table<string, ddp.Tensor>
local function gather_split(call, tensors)
  local names = {}
  for _, name in ipairs(codec.sorted_keys(tensors)) do
    names[#names + 1] = tensors[name].split_dim and name or nil
  end
  all_or_nothing.require_same(call, "split tensors", "{" .. table.concat(names, ", ") .. "}")
  for _, name in ipairs(names) do
    local whole = operators._whole(tensors[name], call)
    tensors[name] = C.ddp_job_rank() == 0 and whole:cpu() or nil
  end
end

--- Adds to rank 0's tensors those in which other ranks differ from it.
---@param call string
---@param tensors table<string, ddp.Tensor>
local function collect(call, tensors)
  local own = all_or_nothing.run(call, function()
    return manifest(tensors, fingerprint)
  end)
  local first, differing = {}, {}
  for line in host_collectives.broadcast_text(call, own, 0):gmatch("[^\n]*\n") do
    first[line] = true
  end
  for line in own:gmatch("[^\n]*\n") do
    differing[#differing + 1] = not first[line] and line or nil
  end
  for position, lines in ipairs(all_or_nothing.gather(call, table.concat(differing))) do
    send(lines, position - 1, tensors, function(name, tensor)
      tensors[("rank%d/%s"):format(position - 1, name)] = C.ddp_job_rank() == 0 and tensor or nil
    end)
  end
end

---@param call string
---@param path string
---@param tensors table<string, ddp.Tensor> this rank's
function file.write(call, path, tensors)
  local ranks = C.ddp_job_size()
  gather_split(call, tensors)
  if ranks > 1 then
    collect(call, tensors)
  end
  all_or_nothing.run(call, function()
    if C.ddp_job_rank() == 0 then
      local metadata = { [VERSION_KEY] = tostring(VERSION), [RANKS_KEY] = tostring(ranks) }
      ddp.save(path, tensors, { metadata = metadata, checksum = true })
    end
  end)
end

---@param path string
---@return table<string, ddp.Tensor>
---@return integer ranks
local function open(path)
  local tensors, metadata = ddp.load(path, { device = "cpu" })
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

--- What a file holds for this rank.
---@class ddp.checkpoint.Share
---@field tensors table<string, ddp.Tensor> on the CPU
---@field ranks integer that saved it
---@field varies table<string, boolean> on as many ranks: the names under which those differed
---@field of_rank table<integer, table<string, ddp.Tensor>> on another number of ranks: what differed from rank 0's

--- Each rank reads the part that it saved. On another number of ranks, all read rank 0's, but rank r takes the random
--- state of rank r % N, where N ranks saved the file.
---@param call string
---@param path string
---@return ddp.checkpoint.Share
function file.read(call, path)
  local all, ranks = {}, 0
  all_or_nothing.run(call, function()
    if C.ddp_job_rank() == 0 then
      all, ranks = open(path)
    end
  end)
  local lines = host_collectives.broadcast_text(call, manifest(all, form_of), 0)
  local share = { tensors = {}, ranks = host_collectives.combine(call, "DDP_MAX", ranks), varies = {} }
  local own, is_resized = {}, share.ranks ~= C.ddp_job_size()
  share.of_rank = {}
  local function receive(name, tensor)
    local rank, rest = name:match("^rank(%d+)/(.*)$")
    rank = tonumber(rank)
    if rank and is_resized and rest ~= "checkpoint/random" then
      share.of_rank[rank] = share.of_rank[rank] or {}
      share.of_rank[rank][rest] = tensor
    elseif rank then
      share.varies[rest] = true
      own[rest] = rank == C.ddp_job_rank() % share.ranks and tensor or own[rest]
    else
      share.tensors[name] = tensor
    end
    all[name] = nil
  end
  if C.ddp_job_size() > 1 then
    send(lines, 0, all, receive)
  end
  for name, tensor in pairs(all) do
    receive(name, tensor)
  end
  for name, tensor in pairs(own) do
    share.tensors[name] = tensor
  end
  return share
end

return file
