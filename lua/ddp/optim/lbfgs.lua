--- Limited-memory BFGS. It treats all parameters as one vector, and keeps its state under the first of them.
local Optimizer = require("ddp.optim.optimizer")
local arguments = require("ddp.internal.arguments")
local autocast = require("ddp.tensor.autocast")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local line_search = require("ddp.optim.line_search")
local shards = require("ddp.optim.shards")
local states = require("ddp.optim.state")

--- optim.LBFGS(params, lr = 1, max_iter = 20, max_eval = 0, tolerance_grad = 1e-7, tolerance_change = 1e-9,
--- history_size = 100, line_search_fn = "none", maximize = false, skip_nonfinite = false, foreach?, fused?): a
--- quasi-Newton method for a loss without noise. `step(closure)` makes up to max_iter iterations. A max_eval of 0 means
--- 5/4 of max_iter, and line_search_fn may be "strong_wolfe".
local LBFGS = Optimizer:extend("LBFGS", {
  lr = 1,
  max_iter = 20,
  max_eval = 0,
  tolerance_grad = 1e-7,
  tolerance_change = 1e-9,
  history_size = 100,
  line_search_fn = "none",
}, { "lr", "max_iter", "max_eval", "tolerance_grad", "tolerance_change", "history_size", "line_search_fn" })

function LBFGS:check_options(group)
  local check = checks(self.class_name)
  check:integer("max_iter", group.max_iter, 1)
  check:integer("max_eval", group.max_eval, 0)
  check:integer("history_size", group.history_size, 1)
  check:choice("line_search_fn", group.line_search_fn, { "none", "strong_wolfe" })
end

-- The base class's step then only has the ranks agree, and reduces the gradients.
function LBFGS.update() end
function LBFGS.update_group() end

--- One call of `step`.
---@class ddp.optim.LBFGSRun
---@field group ddp.optim.Group
---@field state ddp.optim.State
---@field evaluate fun(): number, ddp.Tensor the loss and its gradient, at the parameters' present values
---@field evaluations integer
---@field most_evaluations integer

---@param parameters ddp.Tensor[]
---@param part_of fun(parameter: ddp.Tensor): ddp.Tensor
---@return ddp.Tensor
local function joined(parameters, part_of)
  local parts = {}
  for position, parameter in ipairs(parameters) do
    parts[position] = part_of(parameter):flatten()
  end
  return ddp.cat(parts)
end

---@param parameter ddp.Tensor
---@return ddp.Tensor
local function gradient_of(parameter)
  return parameter.grad and parameter.grad:to_dense() or ddp.zeros_like(parameter)
end

---@param parameters ddp.Tensor[]
---@param values ddp.Tensor
local function assign(parameters, values)
  local first = 1
  for _, parameter in ipairs(parameters) do
    parameter:copy_(values:narrow(1, first, parameter:numel()):view(parameter.shape))
    first = first + parameter:numel()
  end
end

---@param vector ddp.Tensor
---@return number
local function largest(vector)
  return vector:abs():amax():item()
end

--- Adds the last move and the change that it made to the gradient, if they show a positive curvature.
---@param run ddp.optim.LBFGSRun
---@param grad ddp.Tensor
local function remember_move(run, grad)
  local state = run.state
  local change = grad - state.last_grad
  local curvature = change:dot(state.last_move):item()
  if curvature > 1e-10 then
    table.insert(state.history, { move = state.last_move, change = change, curvature = curvature })
    state.scale = curvature / change:dot(change):item()
  end
  while #state.history > run.group.history_size do
    table.remove(state.history, 1)
  end
end

--- The two-loop recursion: minus the gradient, times the estimate of the inverse Hessian.
---@param state ddp.optim.State
---@param grad ddp.Tensor
---@return ddp.Tensor
local function direction_from(state, grad)
  local direction, weights = -grad, {}
  for age = #state.history, 1, -1 do
    local pair = state.history[age]
    weights[age] = pair.move:dot(direction) / pair.curvature
    direction:sub_(pair.change * weights[age])
  end
  direction:mul_(state.scale)
  for age, pair in ipairs(state.history) do
    direction:add_(pair.move * (weights[age] - pair.change:dot(direction) / pair.curvature))
  end
  return direction
end

--- Moves the parameters along the direction. Without a search, the last iteration leaves the loss there unknown.
---@param run ddp.optim.LBFGSRun
---@param start ddp.optim.Trial
---@param direction ddp.Tensor
---@param is_last boolean
---@return ddp.optim.Trial
local function advance(run, start, direction, is_last)
  local group, origin = run.group, joined(run.group.params, ddp.detach)
  local length = group.lr * (run.state.n_iter == 1 and math.min(1, 1 / start.grad:abs():sum():item()) or 1)
  local function try(tried)
    assign(group.params, origin:add(direction, tried))
    local loss, grad = run.evaluate()
    return { length = tried, loss = loss, slope = grad:dot(direction):item(), grad = grad }
  end
  if group.line_search_fn == "none" and not is_last then
    return try(length)
  end
  local found = { length = length, loss = start.loss, slope = start.slope, grad = start.grad }
  if group.line_search_fn == "strong_wolfe" then
    local tries_left = run.most_evaluations - run.evaluations
    found = line_search({ try = try, start = start, scale = largest(direction), tries_left = tries_left }, length)
  end
  assign(group.params, origin:add(direction, found.length))
  return found
end

--- Has the state follow the parameters to another dtype or device.
---@param state ddp.optim.State
---@param grad ddp.Tensor
local function fit_state(state, grad)
  local last = state.last_grad or grad
  if #last ~= #grad then
    errors.raise("step: the parameters of LBFGS have %d elements, but its state is for %d", #grad, #last)
  elseif last.dtype ~= grad.dtype or last.device ~= grad.device then
    local function converted(tensor)
      return tensor:to(grad)
    end
    for name, value in pairs(states.map(state, converted, "LBFGS: state")) do
      state[name] = value
    end
  end
end

---@param run ddp.optim.LBFGSRun
local function iterate(run)
  local group, state = run.group, run.state
  local loss, grad = run.evaluate()
  fit_state(state, grad)
  for iteration = 1, group.max_iter do
    if largest(grad) <= group.tolerance_grad then
      return
    elseif state.last_grad then
      remember_move(run, grad)
    end
    state.n_iter = state.n_iter + 1
    local direction = direction_from(state, grad)
    local start = { length = 0, loss = loss, slope = grad:dot(direction):item(), grad = grad }
    if start.slope > -group.tolerance_change then
      state.last_grad, state.last_move = grad, ddp.zeros_like(grad)
      return
    end
    local found = advance(run, start, direction, iteration == group.max_iter)
    state.last_grad, state.last_move = grad, direction * found.length
    local has_stalled = largest(state.last_move) <= group.tolerance_change
      or math.abs(found.loss - loss) < group.tolerance_change
    if has_stalled or run.evaluations >= run.most_evaluations then
      return
    end
    loss, grad = found.loss, found.grad
  end
end

--- The one group, if it suits.
---@param self ddp.optim.Optimizer
---@return ddp.optim.Group
local function only_group(self)
  self:refresh()
  local check, group = checks(self.class_name), self.param_groups[1]
  check:that("the number of parameter groups", #self.param_groups, #self.param_groups == 1, "1")
  check:that("skip_nonfinite", self.skip_nonfinite, not self.skip_nonfinite, "false, as a step has many gradients")
  check:that("the number of parameters", #group.params, #group.params > 0, "at least 1")
  if shards.are_in(self) then
    errors.raise("%s: it needs all parameters as one vector; wrap the model without shard", self.class_name)
  end
  for _, parameter in ipairs(group.params) do
    check:choice("the dtype of each parameter", parameter.dtype, { "float32", "float64" })
  end
  return group
end

--- step(closure): `closure` clears the gradients, calls backward on the loss, and returns that. It is called several
--- times, and its first result is returned.
---@param ... any
---@return any
function LBFGS:step(...)
  local check = checks("step")
  local closure = check:callable("closure", arguments.parse("step", { "closure" }, ...))
  local group, region = only_group(self), autocast.region()
  local key, sign, first_loss = group.params[1].id, group.maximize and -1 or 1, nil
  self:check_options(group)
  self.states[key] = self.states[key] or { n_iter = 0, func_evals = 0, history = {}, scale = 1 }
  local most = group.max_eval > 0 and group.max_eval or math.floor(group.max_iter * 5 / 4)
  local run = { group = group, state = self.states[key], evaluations = 0, most_evaluations = most }
  function run.evaluate()
    local loss = autocast.inside(region, ddp.enable_grad, closure)
    local number = ddp.is_tensor(loss) and loss:numel() == 1 and loss:item() or loss
    check:that("what the closure returns", loss, type(number) == "number", "the loss")
    Optimizer.step(self)
    if Optimizer.compare_metric then
      Optimizer.compare_metric(self, number, "loss")
    end
    first_loss, run.evaluations, run.state.func_evals =
      first_loss or loss, run.evaluations + 1, run.state.func_evals + 1
    return sign * number, joined(group.params, gradient_of) * sign
  end
  autocast.inside(nil, ddp.no_grad, iterate, run)
  return first_loss
end

return LBFGS
