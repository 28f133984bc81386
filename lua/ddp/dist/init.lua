--- Ranks, and what they do together. Nothing needs initialising, and without a launcher the world is one rank.
--- Every rank must call the same collectives in the same order; if they do not, all of them raise.
local all_to_all = require("ddp.dist.all_to_all")
local checks = require("ddp.internal.checks")
local collectives = require("ddp.dist.collectives")
local ffi = require("ffi")
local groups = require("ddp.dist.groups")
local handle = require("ddp.internal.handle")
local native = require("ddp.internal.native")
local point_to_point = require("ddp.dist.point_to_point")
local random = require("ddp.internal.random")
local split = require("ddp.dist.split")
local unwind = require("ddp.internal.unwind")
local whole_batch = require("ddp.dist.whole_batch")

local C = native.C

---@class ddp.dist
local dist = {
  all_reduce = collectives.all_reduce,
  broadcast = collectives.broadcast,
  all_gather = collectives.all_gather,
  reduce_scatter = collectives.reduce_scatter,
  all_to_all = all_to_all.all_to_all,
  all_to_all_single = all_to_all.all_to_all_single,
  send = point_to_point.send,
  recv = point_to_point.recv,
  isend = point_to_point.isend,
  irecv = point_to_point.irecv,
  barrier = collectives.barrier,
  broadcast_object = collectives.broadcast_object,
  all_gather_object = collectives.all_gather_object,
  cat = whole_batch.cat,
  sum = whole_batch.sum,
  mean = whole_batch.mean,
  var = whole_batch.var,
  any = collectives.any,
  all = collectives.all,
  split = split.split,
  from_share = split.from_share,
  per_rank = split.per_rank,
  new_group = groups.new,
}

--- This process's number, from 0. Within a group that it is not in, -1.
---@param group ddp.dist.Group?
---@return integer
function dist.rank(group)
  return groups.rank(group ~= nil and groups.checked("dist.rank", group) or nil)
end

--- How many ranks the job has, or a group.
---@param group ddp.dist.Group?
---@return integer
function dist.world_size(group)
  return groups.size(group ~= nil and groups.checked("dist.world_size", group) or nil)
end

--- This process's number among those on its host, from 0.
---@return integer
function dist.local_rank()
  return C.ddp_job_local_rank()
end

--- This rank's GPU if the host has any, otherwise "cpu"; or what --device asks for.
---@return string
function dist.device()
  local name = ffi.new("const char *[1]")
  native.check(C.ddp_job_device(name))
  return ffi.string(name[0])
end

--- Prints on rank 0 alone. All ranks must call it if an argument is a split tensor.
---@param ... any
function dist.print(...)
  local values, count = { ... }, select("#", ...)
  for position = 1, count do
    local value = values[position]
    if handle.is_tensor(value) and value.split_dim then
      values[position] = tostring(value)
    end
  end
  if C.ddp_job_rank() == 0 then
    print(unpack(values, 1, count))
  end
end

--- What this rank has exchanged so far: the collectives it called, and the payloads (a collective's tensor, or a
--- bucket of gradients) with their bytes. `messages` counts those that it sent to agree on them, and `gathers` the
--- split tensors that operators had to take whole. A world of one exchanges nothing.
---@return { collectives: integer, transfers: integer, bytes: integer, messages: integer, gathers: integer }
function dist.stats()
  local traffic = ffi.new("ddp_traffic") --[[@as table]]
  C.ddp_job_traffic(traffic)
  return {
    collectives = tonumber(traffic.collectives),
    transfers = tonumber(traffic.transfers),
    bytes = tonumber(traffic.bytes),
    messages = tonumber(traffic.messages),
    gathers = tonumber(C.ddp_batch_gathers()),
  }
end

--- Runs `fn` as a world of one: this process is rank 0 of 1, and nothing is sent, in backward either. Its
--- random draws and seeds leave the script's streams alone.
---@param fn function
---@param ... any for `fn`
---@return any ...
function dist.solo(fn, ...)
  checks("dist.solo"):callable("fn", fn)
  local was_solo = C.ddp_job_is_solo()
  C.ddp_job_set_solo(true)
  return unwind.finally(C.ddp_job_set_solo, was_solo, random.aside, fn, ...)
end

return dist
