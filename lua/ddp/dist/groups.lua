--- Groups of ranks. Users name ranks as the world does; the engine knows a group by its id, and ranks by their
--- places in it.
local call_site = require("ddp.internal.call_site")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local native = require("ddp.internal.native")

local C = native.C

---@class ddp.dist.Group
---@field ranks integer[] its members, ascending
---@field id integer
---@field places table<integer, integer> each member's rank within the group
local Group = {}
Group.__index = Group

--- This process's rank within the group, or -1 if it is not a member.
---@return integer
function Group:rank()
  return C.ddp_job_is_solo() and 0 or self.places[C.ddp_job_rank()] or -1
end

--- How many ranks it has.
---@return integer
function Group:size()
  return C.ddp_job_is_solo() and 1 or #self.ranks
end

---@return string
function Group:__tostring()
  return "the group of ranks {" .. table.concat(self.ranks, ", ") .. "}"
end

--- The copy of a layer works with the same ranks.
---@return self
function Group:__deepcopy()
  return self
end

local groups = {}

--- A group of ranks for collectives. All ranks call it with the same list, members or not.
---@param ranks any? a list, or nil for all
---@return ddp.dist.Group
function groups.new(ranks)
  local check, size = checks("dist.new_group"), C.ddp_job_size()
  check:that("ranks", ranks, ranks == nil or (type(ranks) == "table" and #ranks > 0), "a list of at least one rank")
  local sorted, places = {}, {}
  for position = 1, ranks and #ranks or size do
    local rank = not ranks and position - 1 or ranks[position]
    local is_rank = type(rank) == "number" and rank % 1 == 0 and rank >= 0 and rank < size
    check:that("ranks", ranks, is_rank and not places[rank], ("different ranks from 0 to %d"):format(size - 1))
    sorted[position], places[rank] = rank, 0
  end
  table.sort(sorted)
  for position, rank in ipairs(sorted) do
    places[rank] = position - 1
  end
  local id = ffi.new("int64_t[1]")
  call_site.collective(C.ddp_job_new_group, ffi.new("int[?]", #sorted, sorted), #sorted, id)
  return setmetatable({ id = tonumber(id[0]), ranks = sorted, places = places }, Group)
end

---@param value any
---@return boolean
function groups.is_group(value)
  return getmetatable(value) == Group
end

---@param subject string
---@param group any
---@return ddp.dist.Group?
function groups.checked(subject, group)
  return checks(subject):that("group", group, group == nil or groups.is_group(group), "made by dist.new_group")
end

---@param group ddp.dist.Group?
---@return integer
function groups.rank(group)
  return group and group:rank() or C.ddp_job_rank()
end

---@param group ddp.dist.Group?
---@return integer
function groups.size(group)
  return group and group:size() or C.ddp_job_size()
end

--- The engine's id of a group that this rank is in; nil stands for the world.
---@param subject string
---@param group any
---@return integer
function groups.id(subject, group)
  if group == nil then
    return 0
  elseif groups.checked(subject, group):rank() < 0 then
    errors.raise("%s: rank %d is not in %s; call it on the members alone", subject, C.ddp_job_rank(), tostring(group))
  end
  return group.id
end

---@param subject string
---@param name string
---@param group ddp.dist.Group?
---@param rank any
---@return integer
local function place_of(subject, name, group, rank)
  checks(subject):that(name, rank, type(rank) == "number" and rank % 1 == 0, "a rank")
  if group and not C.ddp_job_is_solo() then
    return group.places[rank] or errors.raise("%s: %s is %d, which is not in %s", subject, name, rank, tostring(group))
  elseif rank < 0 or rank >= C.ddp_job_size() then
    errors.raise("%s: %s is %d, but ranks count from 0 to %d", subject, name, rank, C.ddp_job_size() - 1)
  end
  return rank
end

--- The place in a group of the root that a user names. The default is the lowest member.
---@param subject string
---@param group ddp.dist.Group?
---@param root any
---@return integer
function groups.root(subject, group, root)
  return root == nil and 0 or place_of(subject, "root", group, root)
end

--- The place in a group of the other end of a send or receive.
---@param subject string
---@param name string the argument's
---@param group ddp.dist.Group?
---@param peer any
---@return integer
function groups.peer(subject, name, group, peer)
  local place = place_of(subject, name, group, peer)
  if place == groups.rank(group) then
    errors.raise("%s: %s is %d, which is this rank itself", subject, name, peer)
  end
  return place
end

--- The rank in the world of a group's member.
---@param group ddp.dist.Group?
---@param position integer from 1
---@return integer
function groups.member(group, position)
  return group and not C.ddp_job_is_solo() and group.ranks[position] or position - 1
end

return groups
