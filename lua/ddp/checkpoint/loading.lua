--- The state of one rank's load, and the conversion of saved values into live ones, which the script can use.
---
--- Loading first plans: it matches what was saved with what the script has, and notes what is to be done. Only when
--- that has succeeded on all ranks does anything change.
local Parameter = require("ddp.nn.parameter")
local codec = require("ddp.checkpoint.codec")
local ddp = require("ddp")
local dist = require("ddp.dist")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local init_snapshot = require("ddp.nn.init_snapshot")
local operators = require("ddp.internal.operators")
local rank_state = require("ddp.checkpoint.rank_state")
local schema = require("ddp.checkpoint.schema")

local C = require("ddp.internal.native").C
local shapes = require("ddp.internal.shape")

--- How a model's device and dtype were saved, and what they are now.
---@class ddp.checkpoint.Move
---@field on_gpu boolean?
---@field saved_dtype string?
---@field device string?
---@field dtype string?
---@field is_sharded boolean? whether it is wrapped with `shard` now
---@field kept_mode boolean? the model's `training`, if it was saved in the other mode

---@class ddp.checkpoint.Loading
---@field share ddp.checkpoint.Share
---@field saved table the description
---@field random table
---@field differences ddp.checkpoint.Difference[] between the ranks that saved it, if their number has changed
---@field drops_rank_state boolean whether it has changed, and the script asks to go on without those
---@field forms table<table, string>
---@field live table<table, any> what each saved table, tensor, module or object has become
---@field skipped table<table, boolean> the saved tensors whose live ones keep their own values
---@field originals table<table, boolean> those that were there when their module's `init` ended
---@field claimed table<any, table> the saved table or tensor that each live table, or tensor of that id, takes
---@field copies { target: ddp.Tensor, stored: ddp.checkpoint.Stored }[]
---@field replaced table<integer, boolean> the ids of parameters that leave their model
---@field created table<integer, boolean> and of those that are new
---@field sharded table<integer, boolean> and of those whose model is sharded, at any level
---@field mean_gradients table<string, ddp.checkpoint.Request> by the name of the parameter, which is their `into`
---@field frozen { place: string, target: ddp.Tensor, digest: string }[] the parameters that the file leaves out
local Loading = {}
Loading.__index = Loading

---@param share ddp.checkpoint.Share
---@param drops_rank_state boolean
---@return ddp.checkpoint.Loading
function Loading.new(share, drops_rank_state)
  local self = {} ---@type any
  self.share, self.drops_rank_state = share, drops_rank_state and share.is_resized
  for name in ("live skipped originals claimed copies replaced created sharded mean_gradients frozen"):gmatch("%S+") do
    self[name] = {}
  end
  self.saved = codec.read("checkpoint/description", share.tensors)
  self.random = codec.read("checkpoint/random", share.tensors)
  self.forms = schema(self.saved, "checkpoint")
  schema(self.random, "random")
  self.differences = rank_state.set_aside(self.saved, self.forms, share)
  for _, original in ipairs(self.saved.originals) do
    self.originals[original] = true
  end
  for _, placeholder in ipairs(self.saved.unstorable) do
    self.forms[placeholder] = "unstorable"
  end
  return setmetatable(self, Loading)
end

---@param tensor ddp.Tensor
---@return string
function Loading.shape_text(tensor)
  return "{" .. table.concat(tensor.shape, ", ") .. "}"
end

---@param stored ddp.checkpoint.Stored
---@param tensor ddp.Tensor
---@return boolean
function Loading.fits(stored, tensor)
  return Loading.shape_text(stored.data) == Loading.shape_text(tensor)
end

--- Whether a tensor is split as a new one for the saved values would be.
---@param stored ddp.checkpoint.Stored
---@param tensor ddp.Tensor
---@return boolean
function Loading.is_split_alike(stored, tensor)
  return tensor.split_dim == (C.ddp_job_size() > 1 and stored.split_dim or nil)
end

--- Zeros of a tensor's shape and dtype, in the memory of one.
---@param form ddp.Tensor
---@param device string
---@return ddp.Tensor
function Loading.zeros_for(form, device)
  return ddp.zeros({}, { dtype = form.dtype, device = device }):expand(form.shape)
end

--- Whether a saved tensor is to be split again. A parameter's wrapper decides that by itself.
---@param stored ddp.checkpoint.Stored
---@return boolean
local function splits_again(stored)
  return stored.split_dim ~= nil and not stored.is_parameter and C.ddp_job_size() > 1
end

--- Makes room for the values of the tensors that a saved value leads to, but for those in modules and objects.
---@param value any
---@param requests ddp.checkpoint.Request[] gains what must then be filled
---@param how { whole: boolean?, except: table? }? `except` is a set of tables and tensors to pass over
function Loading:request(value, requests, how)
  local waiting, seen, except = { value }, {}, how and how.except or {}
  for _, saved in ipairs(waiting) do
    local is_wanted = type(saved) == "table" and not (seen[saved] or except[saved] or self.forms[saved])
    if is_wanted and not codec.is_stored(saved) then
      for _, inner in next, saved do
        waiting[#waiting + 1] = type(inner) == "table" and inner or nil
      end
    elseif self.forms[saved] == "unstorable" and not seen[saved] then
      waiting[#waiting + 1] = saved.entries
    elseif is_wanted and saved.data.device == "meta" then
      local is_split = splits_again(saved) and not (how and how.whole)
      saved.placeholder = saved.data
      saved.data = is_split and operators._dist_split(Loading.zeros_for(saved.data, "cpu"), saved.split_dim)
        or ddp.empty_like(saved.data, { device = "cpu" })
      requests[#requests + 1] = { from = saved.placeholder, into = saved.data }
    end
    seen[type(saved) == "table" and saved] = true
  end
end

--- A new tensor with the saved layout and split, and the saved values if they were fetched. One that was
--- where its model was goes where that is now.
---@param stored ddp.checkpoint.Stored
---@param move ddp.checkpoint.Move?
---@return ddp.Tensor
function Loading.new_tensor(stored, move)
  local data, on_gpu, order = stored.data, stored.on_gpu == true, stored.order
  local device = move and move.on_gpu == on_gpu and move.device or on_gpu and dist.device() or "cpu"
  local dtype = move and move.saved_dtype == data.dtype and data:is_floating_point() and move.dtype or data.dtype
  if data.device == "meta" then
    data = ddp.empty_like(data, { device = device, dtype = dtype })
  end
  if splits_again(stored) and not data.split_dim then
    data = operators._dist_split(data, stored.split_dim)
  end
  if not order then
    return data:to(device):to(dtype):detach()
  end
  local inverse = {}
  for position, dim in ipairs(order) do
    inverse[dim] = position
  end
  return data:to(device):to(dtype):permute(order):contiguous():permute(inverse):detach()
end

--- Plans to give a tensor of the script's the saved values.
---@param stored ddp.checkpoint.Stored
---@param target ddp.Tensor
function Loading:plan_copy(stored, target)
  local earlier = self.claimed[target.id]
  if earlier and earlier ~= stored then
    errors.raise("%s and %s are one tensor here, but were two when they were saved", earlier.name, stored.name)
  elseif target.device == "meta" then
    errors.raise("%s is on meta here, so it cannot take values; call to_empty(device) first", stored.name)
  elseif C.ddp_job_is_solo() and operators.is_shard(target) then
    errors.raise("%s is sharded, so all ranks must load it, outside dist.solo", stored.name)
  elseif not Loading.fits(stored, target) then
    local message = "%s was saved with shape %s, but has %s here"
    errors.raise(message, stored.name, Loading.shape_text(stored.data), Loading.shape_text(target))
  elseif not earlier then
    self.claimed[target.id], self.copies[#self.copies + 1] = stored, { target = target, stored = stored }
  end
  self.live[stored] = self.live[stored] or target
end

--- What the planned copies ask for. A shard takes rank 0's values, as its rows must be those of one tensor.
---@return ddp.checkpoint.Request[]
function Loading:copy_requests()
  local requests = {}
  for position, copy in ipairs(self.copies) do
    local stored = copy.stored
    local first = self.sharded[copy.target.id] and copy.target.split_dim and self.share.first[stored.name]
    requests[position] = { from = first or stored.placeholder or stored.data, into = copy.target }
  end
  return requests
end

--- Where a value goes that is a module's field.
---@class ddp.checkpoint.Field
---@field record ddp.nn.Record
---@field move ddp.checkpoint.Move
---@field present any what the field holds now

--- A table or tensor that `init` made is changed in place, since others may hold it too.
---@private
---@param saved table
---@param present any
---@param field ddp.checkpoint.Field?
---@return boolean
function Loading:goes_into(saved, present, field)
  local is_tensor = handle.is_tensor(present)
  return field ~= nil
    and self.originals[saved] == true
    and (is_tensor or init_snapshot.is_state_table(present))
    and is_tensor == codec.is_stored(saved)
    and init_snapshot.is_original(field.record, present)
    and not self.claimed[is_tensor and present.id or present]
end

---@private
---@param stored ddp.checkpoint.Stored
---@param present any
---@param field ddp.checkpoint.Field?
---@return ddp.Tensor
function Loading:tensor_for(stored, present, field)
  assert(stored.data.device ~= "meta", "a saved tensor was not fetched")
  if self:goes_into(stored, present, field) then
    if Loading.fits(stored, present) and pcall(present.copy_, present, stored.data) then
      self.claimed[present.id] = stored
      return present
    elseif self.drops_rank_state then
      return present
    end
  end
  local tensor = Loading.new_tensor(stored, field and field.move)
  if stored.is_parameter then
    return Parameter(tensor, stored.requires_grad == true)
  end
  return stored.requires_grad and tensor:requires_grad_() or tensor
end

--- Whether the script has put an object where one was saved that loading cannot make, so that it can take the entries.
---@param saved table what the description has in that one's place
---@param present any
---@return boolean
function Loading.takes_entries(saved, present)
  return type(saved.entries) == "table" and not codec.is_stored(saved.entries) and init_snapshot.is_state_table(present)
end

--- The live form of a saved value. Values that were shared are shared again. An object that is not loaded is nil.
---@param value any
---@param field ddp.checkpoint.Field?
---@return any
function Loading:realize(value, field)
  local live, waiting = self.live, {}
  local function convert(saved, present)
    if type(saved) ~= "table" then
      return saved
    elseif self.forms[saved] == "unstorable" then
      if Loading.takes_entries(saved, present) and not self.claimed[present] then
        self.claimed[present], waiting[#waiting + 1] = saved, { saved = saved.entries, present = present }
        live[saved.entries] = present
      end
      return present
    elseif live[saved] or self.forms[saved] then
      return live[saved]
    elseif codec.is_stored(saved) then
      live[saved] = self:tensor_for(saved, present, field)
    else
      live[saved] = self:goes_into(saved, present, field) and present
        or shapes.is_shape(saved) and shapes.from({})
        or {}
      self.claimed[live[saved]], waiting[#waiting + 1] = saved, { saved = saved, present = present }
    end
    return live[saved]
  end
  local result = convert(value, field and field.present)
  for _, item in ipairs(waiting) do
    local target, present = live[item.saved], type(item.present) == "table" and item.present or {}
    for key in next, target do
      if item.saved[key] == nil then
        rawset(target, key, nil)
      end
    end
    for key, saved in next, item.saved do
      rawset(target, key, convert(saved, rawget(present, key)))
    end
  end
  return result
end

--- A saved value in new tables, with placeholders for the tensors that were not fetched. It leaves no trace.
---@param value any
---@return any
function Loading:preview(value)
  local function tensor_for(_, stored)
    return stored.data
  end
  local scratch = setmetatable({ live = {}, claimed = {}, tensor_for = tensor_for }, { __index = self })
  return scratch:realize(value)
end

return Loading
