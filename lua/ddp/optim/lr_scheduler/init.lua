--- Schedules for the learning rate.
local schedulers = {
  LRScheduler = require("ddp.optim.lr_scheduler.scheduler"),
  ReduceLROnPlateau = require("ddp.optim.lr_scheduler.plateau"),
}

for _, family in ipairs({
  require("ddp.optim.lr_scheduler.composites"),
  require("ddp.optim.lr_scheduler.cycles"),
  require("ddp.optim.lr_scheduler.decays"),
}) do
  for name, made in pairs(family) do
    schedulers[name] = made
  end
end

return schedulers
