local Buffer = require("ddp.nn.buffer")
local Module = require("ddp.nn.module")
local Replicated = require("ddp.parallel.replicated")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local keywords = require("ddp.internal.keywords")
local registry = require("ddp.nn.registry")
local state = require("ddp.optim.state")
local tree = require("ddp.nn.tree")

--- AveragedModel(model, device?, avg_fn?, multi_avg_fn?, use_buffers = false): holds in `module` a copy of a model, and
--- in it the mean of the weights that `update_parameters` has seen. For an exponential average, give
--- `multi_avg_fn = optim.swa_utils.get_ema_multi_avg_fn(0.999)`. Buffers are copied, or averaged with `use_buffers`.
---@class ddp.nn.AveragedModel: ddp.nn.Module
local AveragedModel = Module:extend("AveragedModel")

--- Holds the float32 values of 16-bit averages, which would else never move.
local Masters = Module:extend("Masters")

---@param subject string
---@param model any
---@return ddp.nn.Record
local function record_of(subject, model)
  return registry.record_of(checks(subject):that("model", model, registry.record_of(model), "a module")) --[[@as any]]
end

--- A module's parameters, and then its buffers.
---@param record ddp.nn.Record
---@return ddp.Tensor[] tensors
---@return string[] names
---@return integer parameter_count
local function members_of(record)
  local tensors, names = tree.tensors(record, "parameter")
  local buffers, buffer_names = tree.tensors(record, "buffer")
  local count = #tensors
  table.move(buffers, 1, #buffers, count + 1, tensors)
  table.move(buffer_names, 1, #buffers, count + 1, names)
  return tensors, names, count
end

---@param self ddp.nn.AveragedModel
---@param average ddp.Tensor
---@param name string
---@return ddp.Tensor? # nil unless it has 16 bits
local function master_of(self, average, name)
  if not state.WIDENED[average.dtype] then
    return nil
  end
  local field = name:gsub("%.", "/")
  self.masters = self.masters or Masters()
  if not self.masters[field] or self.masters[field].dtype ~= "float32" then
    self.masters[field] = Buffer(average:detach():float())
  end
  return self.masters[field]
end

---@param self ddp.nn.AveragedModel
---@param model ddp.nn.Module
local function take_copy(self, model)
  local copy = ddp.deepcopy(model)
  self.module, self.masters = self.device and copy:to(self.device) or copy, nil
  local tensors, names, count = members_of(tree.record(self.module, "AveragedModel"))
  for position = 1, self.use_buffers and #tensors or count do
    master_of(self, tensors[position], names[position])
  end
  Replicated.follow(self, record_of("AveragedModel", model))
end

---@param ... any
function AveragedModel:init(...)
  local check = checks(self.class_name)
  local given = keywords(self.class_name, { "model", "device", "avg_fn", "multi_avg_fn", "use_buffers" }, ...)
  record_of(self.class_name, given.model)
  if given.avg_fn ~= nil and given.multi_avg_fn ~= nil then
    errors.raise("%s: give avg_fn or multi_avg_fn, not both", self.class_name)
  end
  self.avg_fn = given.avg_fn ~= nil and check:callable("avg_fn", given.avg_fn) or nil
  self.multi_avg_fn = given.multi_avg_fn ~= nil and check:callable("multi_avg_fn", given.multi_avg_fn) or nil
  self.use_buffers, self.device = check:boolean("use_buffers", given.use_buffers, false), given.device
  self.n_averaged = Buffer(ddp.tensor(0, { dtype = "int64", device = "cpu" }))
  take_copy(self, given.model)
end

--- forward(inputs...): calls the averaged copy.
---@param ... any
---@return any ...
function AveragedModel:forward(...)
  return self.module(...)
end

--- The first way in which a model's members differ from the copy's, in words.
---@param self ddp.nn.AveragedModel
---@param record ddp.nn.Record
---@return string?
local function difference(self, record)
  local own, own_names = members_of(tree.record(self.module, "update_parameters"))
  local given, names = members_of(record)
  local function text(tensor, name)
    return tensor and ("%s {%s}"):format(name, table.concat(tensor.shape, ", ")) or "nothing"
  end
  for position = 1, math.max(#own, #given) do
    if own_names[position] ~= names[position] or not state.is_like(own[position], given[position]) then
      local message = "the model has %s where the average has %s"
      return message:format(text(given[position], names[position]), text(own[position], own_names[position]))
    end
  end
  return nil
end

---@param self ddp.nn.AveragedModel
---@param averages ddp.Tensor[]
---@param values ddp.Tensor[]
---@param count integer
local function add_to_averages(self, averages, values, count)
  if count > 0 and self.multi_avg_fn then
    self.multi_avg_fn(averages, values, count)
    return
  end
  for position, average in ipairs(averages) do
    local value = values[position]
    if count > 0 and self.avg_fn then
      average:copy_(checks("update_parameters"):tensor("what avg_fn returns", self.avg_fn(average, value, count)))
    elseif count > 0 then
      average:lerp_(value, 1 / (count + 1))
    else
      average:copy_(value)
    end
  end
end

---@param self ddp.nn.AveragedModel
---@param record ddp.nn.Record
---@param count integer
local function update(self, record, count)
  local own, names, parameter_count = members_of(tree.record(self.module, "update_parameters"))
  local given, averages, values, masters = members_of(record), {}, {}, {}
  for position, tensor in ipairs(own) do
    if tensor:is_floating_point() and (position <= parameter_count or self.use_buffers) then
      local master = master_of(self, tensor, names[position])
      averages[#averages + 1], masters[position] = master and state.refresh_master(master, tensor) or tensor, master
      values[#averages] = given[position]:to(averages[#averages])
    else
      tensor:copy_(given[position])
    end
  end
  add_to_averages(self, averages, values, count)
  for position = 1, #own do
    if masters[position] then
      own[position]:copy_(masters[position])
    end
  end
  self.n_averaged:add_(1)
end

--- Adds the model's present weights to the average. The first call copies them, with any that the model has gained.
---@param model ddp.nn.Module
function AveragedModel:update_parameters(model)
  local record, count = record_of("update_parameters", model), self.n_averaged:item()
  local problem = difference(self, record)
  if problem and count > 0 then
    errors.raise("update_parameters: %s; make a new AveragedModel", problem)
  elseif problem then
    take_copy(self, model)
    self.module:train(self.training)
  end
  ddp.no_grad(update, self, record, count)
end

return AveragedModel
