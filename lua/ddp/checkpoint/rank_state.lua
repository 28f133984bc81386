--- The state in which the ranks that saved a checkpoint differed. On another number of ranks it has no owner, so it is
--- taken out of rank 0's description, which all ranks then load.
---
--- It comes in whole pieces: a field, a member, a gradient, an object's state, a plain value or a list of them. A
--- buffer that declares how to sync is not such a piece, and takes rank 0's value or the mean.
local codec = require("ddp.checkpoint.codec")
local errors = require("ddp.internal.errors")
local schema = require("ddp.checkpoint.schema")

local rank_state = {}

local MOST_NAMED = 8

---@class ddp.checkpoint.Difference
---@field name string
---@field owner table? the saved module, object or tensor that it belongs to; nil for a plain value
---@field drop function?
---@field gradient_of string? the name of the parameter, if it is a gradient

--- Rank 0's description against another rank's.
---@class ddp.checkpoint.Comparison
---@field forms table<table, string> of rank 0's
---@field rank integer the other
---@field own table<string, ddp.Tensor> the tensors that the other rank saved differently
---@field found ddp.checkpoint.Difference[] for all ranks
---@field synced table<ddp.checkpoint.Stored, boolean> the buffers that declare how to sync
---@field averaged table<ddp.checkpoint.Stored, table<integer, ddp.Tensor>> the "mean" ones' other values, by rank
---@field members table<string, ddp.checkpoint.Stored> by name
local Comparison = {}
Comparison.__index = Comparison

---@param owner table?
---@param name string
---@param drop function?
function Comparison:note(owner, name, drop)
  table.insert(self.found, { owner = owner, name = name, drop = drop })
end

---@param first table
---@param second table
---@return any[]
local function keys_of_both(first, second)
  local keys = {}
  for _, source in ipairs({ first, second }) do
    for key in next, source do
      keys[key] = true
    end
  end
  return codec.sorted_keys(keys)
end

--- Modules and objects within the values are compared by themselves.
---@param first any
---@param second any
---@return boolean
function Comparison:are_alike(first, second)
  local waiting, seen = { { first, second } }, {}
  for _, pair in ipairs(waiting) do
    local one, other = pair[1], pair[2]
    if type(one) ~= "table" or type(other) ~= "table" then
      if one ~= other and (one == one or other == other) then
        return false
      end
    elseif codec.is_stored(one) or codec.is_stored(other) then
      if getmetatable(one) ~= getmetatable(other) or one.name ~= other.name then
        return false
      elseif self.own[one.name] and not self.synced[one] then
        return false
      end
    elseif not self.forms[one] and not (seen[one] or {})[other] then
      seen[one] = seen[one] or {}
      seen[one][other] = true
      for _, key in ipairs(keys_of_both(one, other)) do
        waiting[#waiting + 1] = { one[key], other[key] }
      end
    end
  end
  return true
end

---@param list table[]
---@param name_of fun(entry: table): string
---@return table<string, table>
local function by_name(list, name_of)
  local named = {}
  for _, entry in ipairs(list) do
    named[name_of(entry)] = entry
  end
  return named
end

---@param member table
---@return string
local function member_name(member)
  return member.name
end

---@param member table
---@param other table
---@return boolean
function Comparison:tensor_is_alike(member, other)
  local stored = member.tensor
  self.members[stored.name] = stored
  local is_synced = (member.sync == "mean" or member.sync == "broadcast") and not member.is_checked
  if
    is_synced
    and other.tensor
    and table.concat(stored.data.shape, " ") == table.concat(other.tensor.data.shape, " ")
  then
    self.synced[stored] = true
    if member.sync == "mean" and self.own[other.tensor.name] then
      self.averaged[stored] = self.averaged[stored] or {}
      self.averaged[stored][self.rank] = other.tensor.data
    end
    return true
  end
  return self:are_alike(stored, other.tensor)
end

---@param waiting { saved: table, other: table, path: string }[]
function Comparison:modules(waiting)
  local seen = {}
  for _, visit in ipairs(waiting) do
    local saved, other = visit.saved, visit.other
    local members, others = by_name(saved.members, member_name), by_name(other.members, member_name)
    for _, name in ipairs(seen[saved] and {} or keys_of_both(members, others)) do
      local member, theirs, place = members[name], others[name], codec.name_within(visit.path, name)
      if member and theirs and member.module and theirs.module then
        waiting[#waiting + 1] = { saved = member.module, other = theirs.module, path = place }
      elseif not (member and theirs and member.tensor and self:tensor_is_alike(member, theirs)) then
        self:note(saved, place, member and function()
          member.is_dropped = true
        end)
      end
    end
    seen[saved] = true
  end
  for _, visit in ipairs(waiting) do
    local saved, other = visit.saved, visit.other
    for _, part in ipairs({ "fields", "cleared" }) do
      for _, key in ipairs(keys_of_both(saved[part], other[part])) do
        -- The mode tells only where in the script a rank was.
        if key ~= "training" and not self:are_alike(saved[part][key], other[part][key]) then
          self:note(saved, codec.name_within(visit.path, key), function()
            saved.fields[key], saved.cleared[key] = nil, nil
          end)
        end
      end
    end
  end
end

---@param objects table[]
---@param others table[]
function Comparison:objects(objects, others)
  local modules = {}
  for position, object in ipairs(objects) do
    local other = others[position] or {}
    if object.module and other.module then
      modules[#modules + 1] = { saved = object.module, other = other.module, path = object.path }
    end
  end
  self:modules(modules)
  for position, object in ipairs(objects) do
    local state, theirs = object.state, (others[position] or {}).state
    if type(state) == "table" and type(theirs) == "table" and state.epochs_done and state.samples then
      theirs.fractional = state.fractional -- A loader's note on the dtypes of a rank's samples, which are read anew.
    end
    if not self:are_alike(state, theirs) then
      self:note(object.module or object, object.path, function()
        object.is_dropped = true
      end)
    end
  end
end

---@param entry table
---@return string
local function gradient_name(entry)
  return entry.parameter.name
end

---@param entries table[]
---@param other_entries table[]
function Comparison:gradients(entries, other_entries)
  local own, others = by_name(entries, gradient_name), by_name(other_entries, gradient_name)
  for _, name in ipairs(keys_of_both(own, others)) do
    local entry, other = own[name] or {}, others[name] or {}
    if not self:are_alike({ entry.values, entry.rows }, { other.values, other.rows }) then
      self:note(entry.parameter or self.members[name], "the gradient of " .. name, function()
        entry.values, entry.rows = nil, nil
      end)
      self.found[#self.found].gradient_of = name
    end
  end
end

--- Whether a plain table is a set of separate values, as opposed to one list.
---@param value any
---@return boolean
function Comparison:is_container(value)
  if type(value) ~= "table" or codec.is_stored(value) or self.forms[value] then
    return false
  end
  for _, inner in next, value do
    if self.forms[inner] then
      return true
    end
  end
  return value[1] == nil
end

---@param values table
---@param other_values table
function Comparison:plain_values(values, other_values)
  local waiting, seen = { { saved = values, other = other_values } }, { [values] = true }
  for _, visit in ipairs(waiting) do
    for _, key in ipairs(keys_of_both(visit.saved, visit.other)) do
      local value, other, place = visit.saved[key], visit.other[key], codec.name_within(visit.path, key)
      if self:is_container(value) and type(other) == "table" and (value[1] ~= nil or other[1] == nil) then
        waiting[#waiting + 1] = not seen[value] and { saved = value, other = other, path = place } or nil
        seen[value] = true
      elseif not self:are_alike(value, other) then
        self:note(nil, place, function()
          visit.saved[key] = nil
        end)
      end
    end
  end
end

---@param share ddp.checkpoint.Share
---@param rank integer
---@return table
local function description_of(share, rank)
  local tensors = setmetatable({}, {
    __index = function(_, name)
      return (share.of_rank[rank] or {})[name] or share.first[name]
    end,
  })
  local description = codec.read("checkpoint/description", tensors)
  schema(description, "checkpoint")
  return description
end

--- The gradients that a rank saved.
---@param share ddp.checkpoint.Share
---@param rank integer
---@return table[]
function rank_state.gradients_of(share, rank)
  return description_of(share, rank).gradients
end

--- Compares the ranks' descriptions, and takes what differs out of rank 0's.
---@param saved table rank 0's description
---@param forms table<table, string> of its tables
---@param share ddp.checkpoint.Share
---@return ddp.checkpoint.Difference[]
function rank_state.set_aside(saved, forms, share)
  local found, synced, averaged, members = {}, {}, {}, {}
  for _, rank in ipairs(share.is_resized and codec.sorted_keys(share.of_rank) or {}) do
    local own, other = share.of_rank[rank], description_of(share, rank)
    local self = { forms = forms, rank = rank, own = own, found = found }
    self.synced, self.averaged, self.members = synced, averaged, members
    setmetatable(self, Comparison):objects(saved.objects, other.objects)
    self:plain_values(saved.values, other.values)
    self:gradients(saved.gradients, other.gradients)
  end
  for _, difference in ipairs(found) do
    if difference.drop then
      difference.drop()
    end
  end
  for stored, others in pairs(averaged) do
    local terms = {}
    for rank = 0, share.ranks - 1 do
      terms[rank + 1] = others[rank] or stored.data
    end
    stored.data = share.transfer:mean(terms, share.ranks)
  end
  return found
end

--- Once a load is planned: raises if it would need some of that state, unless the script has asked to drop it.
---@param loading ddp.checkpoint.Loading
---@return string[] dropped
function rank_state.check(loading)
  local names, is_named = {}, {}
  for _, difference in ipairs(loading.differences) do
    local is_needed = not difference.owner or loading.live[difference.owner]
    if is_needed and not is_named[difference.name] and not loading.mean_gradients[difference.gradient_of or false] then
      names[#names + 1], is_named[difference.name] = difference.name, true
    end
  end
  if #names > 0 and not loading.drops_rank_state then
    errors.raise(
      "the %d ranks that saved it differed in %s%s; resume on as many ranks, or give load { drop_rank_state = true } "
        .. "to go on without that",
      loading.share.ranks,
      table.concat(names, ", ", 1, math.min(#names, MOST_NAMED)),
      #names > MOST_NAMED and (" and %d more"):format(#names - MOST_NAMED) or ""
    )
  end
  return names
end

return rank_state
