--- Compares a module on a batch that is split over the ranks with the same module on the whole batch.
---
--- Each rank first runs the whole batch alone, and then its share of several splits. Submodules' outputs are compared
--- in the order in which they are made, and then gradients in the order of backward, so the first difference is at its
--- source. Gradients are those of the sum of all ranks' losses.
local autograd = require("ddp.autograd")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local dist = require("ddp.dist")
local nn = require("ddp.nn")

local check = checks("check_distributed")

--- Relative to the largest value.
local TOLERANCES = { float64 = 1e-9, float32 = 2e-4, float16 = 2e-2, bfloat16 = 1e-1 }

---@class ddp.testing.Observation
---@field name string
---@field value ddp.Tensor
---@field gradient ddp.Tensor?

---@class ddp.testing.Share
---@field first integer
---@field length integer
---@field rows integer of the whole batch

---@param value any
---@return boolean
local function has_rows(value)
  return ddp.is_tensor(value) and value:dim() > 0
end

--- Ranks give either the same whole batch, or each its share of it.
---@param arguments table with its length in `n`
---@return integer rows
local function make_whole(arguments)
  local pieces, are_same, rows = {}, true, nil
  for position = 1, arguments.n do
    pieces[position] = has_rows(arguments[position]) and dist.all_gather(arguments[position]:detach()) or nil
    for _, piece in ipairs(pieces[position] or {}) do
      are_same = are_same and ddp.equal(piece, pieces[position][1])
    end
  end
  for position = 1, arguments.n do
    if pieces[position] then
      arguments[position] = are_same and pieces[position][1] or ddp.cat(pieces[position])
      rows = rows or arguments[position]:size(1)
    end
  end
  return check:that("the batch's size", rows, rows and rows > 0, "at least 1, in the first tensor after the module")
end

--- Returns a function that gives the module the parameters and buffers that it, or with `of_rank_0` rank 0, has now.
---@param module ddp.nn.Module
---@param of_rank_0 boolean
---@return function
local function snapshot(module, of_rank_0)
  local state = module:state_dict()
  local names = {}
  for name in pairs(state) do
    names[#names + 1] = name
  end
  table.sort(names)
  for _, name in ipairs(names) do
    state[name] = state[name]:detach():clone()
    state[name] = of_rank_0 and dist.broadcast(state[name]) or state[name]
  end
  return function()
    module:load_state_dict(state, false)
  end
end

---@param tensor ddp.Tensor
---@param share ddp.testing.Share
---@return ddp.Tensor
local function own_rows(tensor, share)
  return tensor:narrow(1, share.length > 0 and share.first or 1, share.length)
end

---@param found ddp.testing.Observation[]
---@param name string
---@param value any a tensor, or lists of them
local function observe(found, name, value)
  if ddp.is_tensor(value) then
    found[#found + 1] = { name = name, value = value }
  elseif type(value) == "table" then
    for position = 1, table.maxn(value) do
      observe(found, table.maxn(value) > 1 and ("%s [%d]"):format(name, position) or name, value[position])
    end
  end
end

--- Returns the inputs, the submodules' outputs and the module's, in that order, and how many of them are the module's.
---@param module ddp.nn.Module
---@param arguments table
---@param share ddp.testing.Share
---@return ddp.testing.Observation[]
---@return integer
local function run_forward(module, arguments, share)
  local found, own, hooks = {}, {}, {}
  for position = 1, arguments.n do
    local argument = arguments[position]
    if has_rows(argument) and argument:size(1) == share.rows then
      argument = own_rows(argument, share):clone():requires_grad_(TOLERANCES[argument.dtype] ~= nil)
      observe(found, "input " .. position, argument)
    end
    own[position] = argument
  end
  for name, child in module:named_modules() do
    hooks[#hooks + 1] = name ~= ""
        and child:register_forward_hook(function(_, _, output)
          observe(found, ("the output of %s (%s)"):format(name, child.class_name), output)
        end)
      or nil
  end
  local outputs = {
    pcall(module --[[@as function]], unpack(own, 1, arguments.n)),
  }
  for _, hook in ipairs(hooks) do
    hook:remove()
  end
  if not outputs[1] then
    error(outputs[2], 0)
  end
  local before = #found
  observe(found, "the output", { unpack(outputs, 2, table.maxn(outputs)) })
  check:that("the module's result", outputs[2], #found > before, "a tensor, or lists of them")
  return found, #found - before
end

--- Fixed weights with no pattern that could hide a wrong gradient. They draw on no random stream.
---@param like ddp.Tensor
---@return ddp.Tensor
local function weights_for(like)
  local positions = ddp.arange(like:numel(), { device = like.device }):double()
  return (positions * positions * 0.7):sin():to(like.dtype):view(like.shape)
end

--- Gives each observation its gradient, and returns the parameters with theirs.
---@param module ddp.nn.Module
---@param found ddp.testing.Observation[]
---@param weights table<integer, ddp.Tensor> for the module's outputs, by position in `found`
---@return ddp.testing.Observation[]
local function run_backward(module, found, weights)
  local parameters, wanted, tensors, loss = {}, {}, {}, nil
  for name, parameter in module:named_parameters() do
    observe(parameters, "parameter " .. name, parameter)
  end
  for _, list in ipairs({ found, parameters }) do
    for position, observation in ipairs(list) do
      local value = observation.value
      if value.requires_grad then
        wanted[#wanted + 1], tensors[#tensors + 1] = observation, value
      end
      if value.requires_grad and list == found and weights[position] then
        loss = (value * weights[position]):sum() + (loss or 0)
      end
    end
  end
  -- The weights allow for results of the whole batch. A term of this rank's own spares the warning about them.
  local gradients = loss
    and { autograd.grad(loss + tensors[1]:reshape(-1):narrow(1, 1, 0):sum(), tensors, { allow_unused = true }) }
  for position, observation in ipairs(wanted) do
    observation.gradient = gradients and gradients[position] or ddp.zeros_like(observation.value)
  end
  return parameters
end

---@param actual ddp.Tensor
---@param expected ddp.Tensor
---@param largest ddp.Tensor values whose size sets the tolerance
---@return string?
local function difference(actual, expected, largest)
  local shape, expected_shape = table.concat(actual.shape, ", "), table.concat(expected.shape, ", ")
  if shape ~= expected_shape then
    return ("its shape is {%s}, not {%s}"):format(shape, expected_shape)
  elseif actual:numel() == 0 then
    return nil
  end
  local scale = ddp.where(largest:isfinite(), largest, 0):double():abs():max():item()
  local tolerance = (TOLERANCES[expected.dtype] or 0) * math.max(scale, 1)
  actual, expected = actual:detach():double():reshape(-1), expected:detach():double():reshape(-1)
  local is_close = (actual - expected):abs():le(tolerance):logical_or(actual:eq(expected))
  is_close = is_close:logical_or(actual:isnan():logical_and(expected:isnan()))
  if is_close:all():item() then
    return nil
  end
  local at = is_close:long():argmin():item()
  return ("element %d is %.8g, not %.8g"):format(at, actual[at]:item(), expected[at]:item())
end

--- The first rank's difference, if any has one.
---@param name string
---@param own string?
---@return string?
local function any_difference(name, own)
  for position, text in ipairs(dist.all_gather_object(own or false)) do
    if text then
      return ("%s differs on rank %d: %s"):format(name, position - 1, text)
    end
  end
  return nil
end

---@class ddp.testing.Reference
---@field found ddp.testing.Observation[]
---@field parameters ddp.testing.Observation[]
---@field weights table<integer, ddp.Tensor>

---@param module ddp.nn.Module
---@param arguments table
---@param share ddp.testing.Share
---@param whole ddp.testing.Reference
---@return string?
local function first_difference(module, arguments, share, whole)
  local found, is_split, weights = run_forward(module, arguments, share), {}, {}
  for position, expected in ipairs(whole.found) do
    local actual, value = found[position], expected.value
    local problem =
      any_difference(expected.name, not (actual and actual.name == expected.name) and "it is not made" or nil)
    if problem then
      return problem
    end
    -- Anything else is taken for a result of the whole batch, which all ranks hold.
    is_split[position] =
      dist.all(has_rows(value) and value:size(1) == share.rows and actual.value.shape[1] == share.length)
    problem = any_difference(
      expected.name,
      difference(actual.value, is_split[position] and own_rows(value, share) or value, value)
    )
    if problem then
      return problem
    end
    local weight = whole.weights[position]
    weights[position] = weight and (is_split[position] and own_rows(weight, share) or weight / dist.world_size())
  end

  local parameters = run_backward(module, found, weights)
  ---@param actual table
  ---@param expected table
  ---@param is_own boolean?
  ---@return string?
  local function compare_gradients(actual, expected, is_own)
    if not expected.gradient then
      return nil
    end
    local gradient, wanted = (actual.gradient or ddp.zeros_like(actual.value)):to_dense(), expected.gradient:to_dense()
    local problem = is_own and difference(gradient, own_rows(wanted, share), wanted)
      or not is_own and difference(dist.all_reduce(gradient:clone()), wanted, wanted)
    return any_difference("the gradient of " .. expected.name, problem or nil)
  end
  local problem
  for position = #whole.found, 1, -1 do
    problem = problem or compare_gradients(found[position], whole.found[position], is_split[position])
  end
  for position, expected in ipairs(whole.parameters) do
    problem = problem or compare_gradients(parameters[position], expected, false)
  end
  return problem
end

--- Even shares, shares that grow with the rank, and even ones with nothing for rank 0.
---@type (fun(rank: integer, size: integer): number)[] the fraction of the batch that comes before a rank
local SPLITS = {
  function(rank, size)
    return rank / size
  end,
  function(rank, size)
    return (rank / size) ^ 2
  end,
  function(rank, size)
    return math.max(rank - 1, 0) / (size - 1)
  end,
}

---@param module ddp.nn.Module
---@param arguments table
---@return string?
local function compare(module, arguments)
  local rows, size = make_whole(arguments), dist.world_size()
  local restore = snapshot(module, true)
  restore()
  local whole = dist.solo(function()
    local found, output_count = run_forward(module, arguments, { first = 1, length = rows, rows = rows })
    local weights = {}
    for position = #found - output_count + 1, #found do
      weights[position] = weights_for(found[position].value)
    end
    return { found = found, weights = weights, parameters = run_backward(module, found, weights) }
  end)
  for _, before in ipairs(size > 1 and SPLITS or {}) do
    local lengths, starts = {}, {}
    for rank = 0, size - 1 do
      starts[rank] = math.ceil(rows * before(rank, size))
      lengths[rank + 1] = math.ceil(rows * before(rank + 1, size)) - starts[rank]
    end
    restore()
    local share = { first = starts[dist.rank()] + 1, length = lengths[dist.rank() + 1], rows = rows }
    local problem = first_difference(module, arguments, share, whole)
    if problem then
      return ("with shares of %s samples, %s as on the whole batch"):format(table.concat(lengths, " + "), problem)
    end
  end
  return nil
end

--- Compares a module on a batch that is split over the ranks with the same module on the whole batch. All ranks call
--- it, with the same whole batch or each with its share. Tensors as long as the first are split along dimension 1.
--- Parameters, buffers and gradients are left as they were. Put random layers in eval mode first.
---@param module ddp.nn.Module
---@param ... any its arguments
---@return boolean agrees
---@return string? difference the first, on every rank
return function(module, ...)
  check:that("module", module, nn.is_module(module), "a module")
  if dist.world_size() == 1 then
    io.stderr:write("ddp-lua: warning: check_distributed has one rank, so it splits nothing; run it with -n 2\n")
  end
  local restore = snapshot(module, false)
  local succeeded, problem = pcall(ddp.enable_grad, compare, module, { n = select("#", ...), ... })
  restore()
  if not succeeded then
    error(problem, 0)
  end
  return problem == nil, problem
end
