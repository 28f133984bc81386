--- Averages of a model's weights, over the course of training.
local BatchNorm = require("ddp.nn.layers.batch_norm")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local define = require("ddp.optim.lr_scheduler.define")
local dist = require("ddp.dist")
local per_group = require("ddp.optim.lr_scheduler.per_group")
local registry = require("ddp.nn.registry")
local unwind = require("ddp.internal.unwind")

local swa_utils = { AveragedModel = require("ddp.swa_utils.averaged_model") }

---@param subject string
---@param ... any
---@return number # the weight of a new value
local function read_decay(subject, ...)
  return 1 - checks(subject):number("decay", arguments.parse(subject, { "decay" }, ...), 0, 1, 0.999)
end

---@param averages ddp.Tensor[]
---@param values ddp.Tensor[]
---@param weight number
local function lerp_all(averages, values, weight)
  for position, average in ipairs(averages) do
    average:lerp_(values[position], weight)
  end
end

--- get_ema_avg_fn(decay = 0.999): an `avg_fn` for an exponential average.
---@param ... any
---@return fun(average: ddp.Tensor, value: ddp.Tensor): ddp.Tensor
function swa_utils.get_ema_avg_fn(...)
  local weight = read_decay("get_ema_avg_fn", ...)
  return function(average, value)
    return average:lerp(value, weight)
  end
end

--- get_ema_multi_avg_fn(decay = 0.999): a `multi_avg_fn` for an exponential average, which works in place.
---@param ... any
---@return fun(averages: ddp.Tensor[], values: ddp.Tensor[])
function swa_utils.get_ema_multi_avg_fn(...)
  local weight = read_decay("get_ema_multi_avg_fn", ...)
  return function(averages, values)
    ddp.no_grad(lerp_all, averages, values, weight)
  end
end

--- An `avg_fn` for the plain mean, which is the default.
---@return fun(average: ddp.Tensor, value: ddp.Tensor, count: integer): ddp.Tensor
function swa_utils.get_swa_avg_fn()
  return function(average, value, count)
    return average:lerp(value, 1 / (count + 1))
  end
end

--- A `multi_avg_fn` for the plain mean, which is the default.
---@return fun(averages: ddp.Tensor[], values: ddp.Tensor[], count: integer)
function swa_utils.get_swa_multi_avg_fn()
  return function(averages, values, count)
    ddp.no_grad(lerp_all, averages, values, 1 / (count + 1))
  end
end

---@param loader ddp.data.Loader|table
---@param model ddp.nn.Module
---@param device string?
---@param norms ddp.nn.BatchNorm[]
local function gather_statistics(loader, model, device, norms)
  local is_own = false
  local function run(x)
    is_own = checks("update_bn"):tensor("a batch's first value", x).split_dim == nil
    model(device and x:to(device) or x)
  end
  if loader.batches then
    for x in loader:batches() do
      run(x)
    end
  else
    for _, batch in ipairs(loader) do
      run(type(batch) == "table" and batch[1] or batch)
    end
  end
  -- As the wrapper would for ranks that saw their own batches.
  for _, norm in ipairs(is_own and dist.world_size() > 1 and norms or {}) do
    dist.all_reduce(norm.running_mean, "mean")
    dist.all_reduce(norm.running_var, "mean")
  end
end

--- update_bn(loader, model, device?): sets the running statistics of the model's batch norms to their means over one
--- pass of a loader, or of a list of batches. The model is called with each batch's first value. Every rank calls it.
---@param ... any
function swa_utils.update_bn(...)
  local loader, model, device = arguments.parse("update_bn", { "loader", "model", "device" }, ...)
  checks("update_bn"):that("loader", loader, type(loader) == "table" and (loader.batches or loader[1]), "a loader")
  checks("update_bn"):that("model", model, registry.record_of(model), "a module")
  local norms, momenta, modules, modes = {}, {}, model:modules(), {}
  for position, module in ipairs(modules) do
    modes[position] = module.training
    if module:is_a(BatchNorm) and module.running_mean then
      norms[#norms + 1], momenta[module], module.momentum = module, module.momentum, false
      module:reset_running_stats()
    end
  end
  local function restore()
    for position, module in ipairs(modules) do
      module.training = modes[position]
    end
    for _, norm in ipairs(norms) do
      norm.momentum = momenta[norm]
    end
  end
  if #norms > 0 then
    unwind.finally(restore, nil, ddp.no_grad, gather_statistics, loader, model:train(), device, norms)
  end
end

--- optim.swa_utils.SWALR(optimizer, swa_lr, anneal_epochs = 10, anneal_strategy = "cos", last_epoch = -1): takes the
--- rate to swa_lr in anneal_epochs steps, and keeps it there.
swa_utils.SWALR = define({
  name = "SWALR",
  arguments = { "swa_lr", "anneal_epochs", "anneal_strategy" },
  required_state = { "anneal_epochs" },
  read = function(self, check, given)
    self.swa_lr = per_group.numbers(self, check, "swa_lr", given.swa_lr)
    self.anneal_epochs = check:integer("anneal_epochs", given.anneal_epochs, 0, 10)
    self.anneal_strategy = check:choice("anneal_strategy", given.anneal_strategy, { "cos", "linear" }, "cos")
  end,
  rate = function(self, rate, group)
    local goal, epoch = per_group.get(self, "swa_lr", group), self.last_epoch
    local function distance(at)
      local progress = math.max(at, 0) / self.anneal_epochs
      return self.anneal_strategy == "cos" and (1 + math.cos(math.pi * progress)) / 2 or 1 - progress
    end
    return epoch >= self.anneal_epochs and goal or goal + (rate - goal) * distance(epoch) / distance(epoch - 1)
  end,
})

return swa_utils
