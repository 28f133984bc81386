--- Compares a module on a batch that is shared out over the ranks with the same module on the whole batch.
---
--- Each rank first runs the whole batch alone, and then its share of several splits, each in a dry run. Submodules'
--- outputs are compared in the order in which they are made, then the module's state, and then gradients in the order
--- of backward, so the first difference is at its source.
---
--- A split argument stands for a global batch. Otherwise the shares are batches of the ranks' own, and gradients are
--- those of the sum of all ranks' losses.
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local dist = require("ddp.dist")
local dry_run = require("ddp.testing.dry_run")
local errors = require("ddp.internal.errors")
local input_device = require("ddp.parallel.input_device")
local lists = require("ddp.tensor.lists")
local nn = require("ddp.nn")
local observations = require("ddp.testing.observations")
local operators = require("ddp.internal.operators")
local registry = require("ddp.nn.registry")
local unwind = require("ddp.internal.unwind")

local C = require("ddp.internal.native").C

local check = checks("check_distributed")

local SEED = 0

--- Relative to the largest value.
local TOLERANCES = { float64 = 1e-9, float32 = 2e-4, float16 = 2e-2, bfloat16 = 1e-1 }

---@class ddp.testing.Batch
---@field arguments table whole, with its length in `n`
---@field dims table<integer, integer> by position, the dimension along which an argument is shared out
---@field rows integer
---@field is_global boolean

---@class ddp.testing.Share
---@field first integer
---@field length integer

---@param value any
---@return boolean
local function has_rows(value)
  return ddp.is_tensor(value) and value:dim() > 0
end

---@param arguments table
---@return ddp.testing.Batch? # nil if no argument is split
local function global_batch(arguments)
  local dims, rows = {}, nil
  for position = 1, arguments.n do
    local argument = arguments[position]
    if ddp.is_tensor(argument) and argument.split_dim then
      rows = rows or argument:size(argument.split_dim)
      dims[position] = argument:size(argument.split_dim) == rows and argument.split_dim or nil
      arguments[position] = lists.whole(argument, check.subject)
    end
  end
  return rows and { arguments = arguments, dims = dims, rows = rows, is_global = true }
end

--- Ranks give either the same whole batch, or each its share of it.
---@param arguments table
---@return ddp.testing.Batch
local function own_batches(arguments)
  local pieces, are_same, dims, rows = {}, true, {}, nil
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
      dims[position] = arguments[position]:size(1) == rows and 1 or nil
    end
  end
  return { arguments = arguments, dims = dims, rows = rows, is_global = false }
end

---@param tensor ddp.Tensor
---@param dim integer
---@param share ddp.testing.Share
---@return ddp.Tensor
local function own_rows(tensor, dim, share)
  return tensor:narrow(dim, share.length > 0 and share.first or 1, share.length)
end

--- What the module is given: the whole batch, or with a `share` this rank's part of it.
---@param batch ddp.testing.Batch
---@param share ddp.testing.Share?
---@return table
local function inputs_of(batch, share)
  local inputs = { n = batch.arguments.n }
  for position = 1, inputs.n do
    local input, dim = batch.arguments[position], batch.dims[position]
    if dim then
      input = (share and own_rows(input, dim, share) or input):clone()
      if share and batch.is_global then
        input = operators._from_share(input, dim):detach()
      elseif share then
        operators.mark_own_rows(input)
      end
      input:requires_grad_(TOLERANCES[input.dtype] ~= nil)
    end
    inputs[position] = input
  end
  return inputs
end

--- Calls `fn` in a dry run that starts alike on all ranks, from rank 0's state and one seed.
---@param module ddp.nn.Module
---@param batch ddp.testing.Batch
---@param fn fun(): any
---@return any
local function from_same_start(module, batch, fn)
  return dry_run(check.subject, function()
    for _, tensors in ipairs({ module:parameters(), module:buffers() }) do
      for _, tensor in ipairs(tensors) do
        if registry.buffer_policy(tensor) ~= "none" then
          dist.broadcast(tensor:detach())
        end
      end
    end
    local latest = C.ddp_batch_global_size()
    C.ddp_batch_set_latest(batch.is_global and batch.rows or C.DDP_OWN_BATCH)
    ddp.manual_seed(SEED, { shared = true })
    return unwind.finally(C.ddp_batch_set_latest, latest, fn)
  end, module, batch)
end

--- Fixed weights with no pattern that could hide a wrong gradient. They draw on no random stream.
---@param like ddp.Tensor
---@return ddp.Tensor
local function weights_for(like)
  local positions = ddp.arange(like:numel(), { device = like.device }):double()
  return (positions * positions * 0.7):sin():to(like.dtype):view(like.shape)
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

--- A number in a field may have been read from a float32 tensor.
---@param actual any
---@param expected number|string|boolean
---@return boolean
local function is_same_plain(actual, expected)
  if type(actual) ~= "number" or type(expected) ~= "number" or actual == expected then
    return rawequal(actual, expected)
  end
  local are_whole, are_nan = actual % 1 == 0 and expected % 1 == 0, actual ~= actual and expected ~= expected
  return are_nan or not are_whole and math.abs(actual - expected) <= TOLERANCES.float32 * math.max(math.abs(actual), 1)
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
---@field state ddp.testing.Observation[]
---@field parameters ddp.testing.Observation[]
---@field weights table<integer, ddp.Tensor>

---@param module ddp.nn.Module
---@param batch ddp.testing.Batch
---@return ddp.testing.Reference
local function run_whole(module, batch)
  local found, weights = observations.forward(module, inputs_of(batch)), {}
  for position, observation in ipairs(found) do
    weights[position] = observation.is_result and weights_for(observation.value) or nil
  end
  local state = observations.state(module)
  return { found = found, state = state, weights = weights, parameters = observations.backward(module, found, weights) }
end

--- The dimension along which every rank has its own rows of `expected`, if there is one.
---@param actual ddp.Tensor
---@param expected ddp.Tensor
---@param batch ddp.testing.Batch
---@param share ddp.testing.Share
---@return integer?
local function dim_of_rows(actual, expected, batch, share)
  for dim, size in ipairs(expected.shape) do
    if size == batch.rows and dist.all(not actual.split_dim and actual.shape[dim] == share.length) then
      return dim
    end
  end
  return nil
end

---@param actual ddp.Tensor
---@param expected ddp.Tensor
---@param dim integer? along which `actual` holds only this rank's rows
---@param share ddp.testing.Share
---@return string?
local function tensor_difference(actual, expected, dim, share)
  return difference(lists.whole(actual, check.subject), dim and own_rows(expected, dim, share) or expected, expected)
end

--- Compares the state after forward. Beside own batches, a buffer is taken as its `sync` would leave it, and a tensor
--- may hold the rank's own rows.
---@param module ddp.nn.Module
---@param batch ddp.testing.Batch
---@param share ddp.testing.Share
---@param whole ddp.testing.Reference
---@return string?
local function state_difference(module, batch, share, whole)
  local values = {}
  for _, observation in ipairs(observations.state(module)) do
    values[observation.name] = observation.value
  end
  for _, observation in ipairs(whole.state) do
    local actual, expected, problem = values[observation.name], observation.value, nil
    local is_tensor = ddp.is_tensor(expected)
    if is_tensor and dist.all(ddp.is_tensor(actual)) then
      local sync = not batch.is_global and observation.sync
      actual = sync == "mean" and dist.all_reduce(actual:clone(), "mean")
        or sync == "broadcast" and dist.broadcast(actual:clone())
        or actual
      local dim = not batch.is_global and dim_of_rows(actual, expected, batch, share) or nil
      problem = sync ~= "none" and tensor_difference(actual:to_dense(), expected:to_dense(), dim, share) or nil
    elseif is_tensor then
      problem = not ddp.is_tensor(actual) and ("it is %s, not a tensor"):format(errors.describe(actual)) or nil
    elseif not is_same_plain(actual, expected) then
      problem = ("it is %s, not %s"):format(errors.describe(actual), errors.describe(expected))
    end
    problem = any_difference(observation.name, problem)
    if problem then
      return problem
    end
  end
  return nil
end

---@param module ddp.nn.Module
---@param batch ddp.testing.Batch
---@param share ddp.testing.Share
---@param whole ddp.testing.Reference
---@return string?
local function first_difference(module, batch, share, whole)
  local found, dims, weights = observations.forward(module, inputs_of(batch, share)), {}, {}
  for position, expected in ipairs(whole.found) do
    local actual, weight = found[position], whole.weights[position]
    local problem =
      any_difference(expected.name, not (actual and actual.name == expected.name) and "it is not made" or nil)
    if problem then
      return problem
    end
    -- Of a global batch, only submodules may give shares, as they do inside dist.per_rank.
    local dim = not (batch.is_global and weight) and dim_of_rows(actual.value, expected.value, batch, share) or nil
    problem = any_difference(expected.name, tensor_difference(actual.value, expected.value, dim, share))
    if problem then
      return problem
    end
    dims[position] = dim
    weights[position] = weight
      and (dim and own_rows(weight, dim, share) or batch.is_global and weight or weight / dist.world_size())
  end
  local problem = state_difference(module, batch, share, whole)
  if problem then
    return problem
  end

  local parameters = observations.backward(module, found, weights)
  ---@param actual table
  ---@param expected table
  ---@param dim integer?
  ---@return string?
  local function compare_gradients(actual, expected, dim)
    if not expected.gradient then
      return nil
    end
    local gradient = actual.gradient or ddp.zeros_like(actual.value)
    gradient = (dim or batch.is_global) and gradient or dist.all_reduce(gradient:clone())
    return (
      any_difference("the gradient of " .. expected.name, tensor_difference(gradient, expected.gradient, dim, share))
    )
  end
  for position = #whole.found, 1, -1 do
    problem = problem or compare_gradients(found[position], whole.found[position], dims[position])
  end
  for position, expected in ipairs(whole.parameters) do
    problem = problem or compare_gradients(parameters[position], expected)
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

local OWN_BATCHES = "; these were batches of the ranks' own, and dist.split(x) would be checked as a global batch"

---@param module ddp.nn.Module
---@param arguments table
---@return string?
local function compare(module, arguments)
  local batch, size = global_batch(arguments) or own_batches(arguments), dist.world_size()
  local rows = batch.rows
  check:that("the batch's size", rows, rows and rows > 0, "at least 1, in the first tensor after the module")
  local whole = from_same_start(module, batch, function()
    return dist.solo(function()
      ddp.manual_seed(SEED) -- Solo work has a stream of its own.
      return run_whole(module, batch)
    end)
  end)
  for _, before in ipairs(size > 1 and SPLITS or {}) do
    local lengths, starts = {}, {}
    for rank = 0, size - 1 do
      starts[rank] = math.ceil(rows * before(rank, size))
      lengths[rank + 1] = math.ceil(rows * before(rank + 1, size)) - starts[rank]
    end
    local share = { first = starts[dist.rank()] + 1, length = lengths[dist.rank() + 1] }
    local problem = from_same_start(module, batch, function()
      return first_difference(module, batch, share, whole)
    end)
    if problem then
      local report = "with shares of %s samples, %s as on the whole batch%s"
      return report:format(table.concat(lengths, " + "), problem, batch.is_global and "" or OWN_BATCHES)
    end
  end
  return nil
end

--- Compares a module's outputs, gradients, buffers and fields on a batch that is shared out over the ranks with those
--- on the whole batch. All ranks call it. Split arguments are checked as a global batch. Without any, the ranks give
--- the same whole batch or each its share, tensors as long as the first become batches of the ranks' own, and random
--- layers must be in eval mode. The module is left as it was.
---@param module ddp.nn.Module
---@param ... any its arguments
---@return boolean agrees
---@return string? difference the first, on every rank
return function(module, ...)
  check:that("module", module, nn.is_module(module), "a module")
  if dist.world_size() == 1 then
    io.stderr:write("ddp-lua: warning: check_distributed has one rank, so it splits nothing; run it with -n 2\n")
  end
  -- A dry run bypasses the wrapper, so move the inputs here as it would.
  local root = registry.record_of(module) --[[@as ddp.nn.Record]]
  local arguments =
    { n = select("#", ...), input_device.move(root.wrapper and input_device.device_of(root) or false, ...) }
  local problem = ddp.enable_grad(compare, root.module, arguments)
  return problem == nil, problem
end
