local BatchNorm = require("ddp.nn.layers.batch_norm")
local call_site = require("ddp.internal.call_site")
local groups = require("ddp.dist.groups")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local registry = require("ddp.nn.registry")
local tree = require("ddp.nn.tree")

--- SyncBatchNorm(num_features, eps = 1e-5, momentum = 0.1, affine = true, track_running_stats = true, process_group,
--- device, dtype, group): a batch norm that, in training, uses the statistics of all ranks' samples even
--- where each has a batch of its own, so every rank must call it. `group` is another name for `process_group`.
---@class ddp.nn.SyncBatchNorm: ddp.nn.BatchNorm
local SyncBatchNorm = BatchNorm:extend("SyncBatchNorm")

SyncBatchNorm.argument_names =
  { "num_features", "eps", "momentum", "affine", "track_running_stats", "process_group", "device", "dtype", "group" }

SyncBatchNorm.input_shapes = { nil, true, true, true, true, true, true, true, text = "(N, C, ...)" }

SyncBatchNorm.training_step = {
  ---@param layer ddp.nn.SyncBatchNorm
  ---@param x ddp.Tensor
  ---@param mean ddp.Tensor?
  ---@param variance ddp.Tensor?
  ---@param weight ddp.Tensor?
  ---@param bias ddp.Tensor?
  ---@param training boolean
  ---@param momentum number
  ---@param eps number
  ---@return ddp.Tensor
  ---@return number
  run = function(layer, x, mean, variance, weight, bias, training, momentum, eps)
    local id = groups.id(layer.class_name, layer.process_group)
    return call_site.run(operators._sync_batch_norm, x, mean, variance, weight, bias, training, momentum, eps, id)
  end,
}

---@param ... any
function SyncBatchNorm:init(...)
  BatchNorm.init(self, ...)
  local given = keywords(self.class_name, self.argument_names, ...)
  self.process_group = groups.checked(self.class_name, given.process_group or given.group)
end

local SUBJECT = "SyncBatchNorm.convert"
local CARRIED_OVER = { "weight", "bias", "running_mean", "running_var", "num_batches_tracked", "training" }

---@param module ddp.nn.Module
---@param group ddp.dist.Group?
---@param converted table<ddp.nn.Module, ddp.nn.Module> so that a layer that is used twice stays one
---@return ddp.nn.Module
local function convert(module, group, converted)
  if converted[module] then
    return converted[module]
  elseif not module:is_a(BatchNorm) then
    converted[module] = module
    for _, member in ipairs(registry.members(tree.record(module, SUBJECT))) do
      local child = member.kind == "module" and convert(member.value, group, converted)
      if child and child ~= member.value then
        tree.replace_child(module[registry.RECORD], member.name, child)
      end
    end
    return module
  end
  local layer =
    SyncBatchNorm(module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats, group)
  for _, name in ipairs(CARRIED_OVER) do
    layer[name] = module[name]
  end
  converted[module] = layer
  return layer
end

--- Replaces each batch norm in `module` by a SyncBatchNorm with the same parameters and buffers. Returns the module, or
--- its replacement if it is a batch norm itself.
---@param module ddp.nn.Module
---@param process_group ddp.dist.Group?
---@return ddp.nn.Module
function SyncBatchNorm.convert(module, process_group)
  tree.record(module, SUBJECT)
  return convert(module, groups.checked(SUBJECT, process_group), {})
end

SyncBatchNorm.convert_sync_batchnorm = SyncBatchNorm.convert

return SyncBatchNorm
