--- Differentiable functions whose forward and backward are written in Lua.
local backward_pass = require("ddp.autograd.backward_pass")
local call_site = require("ddp.internal.call_site")
local callbacks = require("ddp.autograd.callbacks")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local handle = require("ddp.internal.handle")
local memory = require("ddp.internal.memory")
local mode = require("ddp.autograd.mode")
local native = require("ddp.internal.native")
local unwind = require("ddp.internal.unwind")

local C = native.C

--- Carries state from forward to backward. Any other field is the user's.
---@class ddp.autograd.Context
---@field needs_input_grad boolean[] for each argument
---@field [string] any
---@field package saved { n: integer, [integer]: ddp.Tensor }
---@field package running ffi.cdata*? the paused pass, during backward
local Context = {}
Context.__index = Context

--- Keeps tensors for backward. Unlike plain fields, they are checked for changes in place and freed by backward.
---@param ... ddp.Tensor?
function Context:save_for_backward(...)
  self.saved = { n = select("#", ...), ... }
  for position = 1, self.saved.n do
    local value = self.saved[position]
    if type(value) ~= "nil" and not handle.is_tensor(value) then
      errors.raise(
        "save_for_backward: value %d is %s, not a tensor; keep it in a field of ctx",
        position,
        errors.describe(value)
      )
    end
  end
end

--- What `save_for_backward` was given.
---@return ddp.Tensor ...
function Context:saved_tensors()
  if not self.running then
    errors.raise("saved_tensors: they can be read only during backward")
  end
  ---@type table, any
  local tensors, result = {}, ffi.new("ddp_tensor *[1]")
  for position = 1, self.saved.n do
    memory.call_retrying(C.ddp_walk_saved_tensor, self.running, position - 1, result)
    tensors[position] = handle.wrap_optional(result[0])
  end
  return unpack(tensors, 1, self.saved.n)
end

---@param ... any
---@return { n: integer, [integer]: any }
local function pack(...)
  return { n = select("#", ...), ... }
end

---@param name string
---@param answers table
---@param count integer
---@param needed boolean[]
local function check_answers(name, answers, count, needed)
  for position = 1, math.max(count, #needed) do
    local answer = answers[position]
    if position > count and needed[position] then
      errors.raise("%s: backward returned %d values, but argument %d needs a gradient, or nil", name, count, position)
    elseif type(answer) ~= "nil" and position > #needed then
      errors.raise("%s: backward returned %d gradients for %d arguments", name, count, #needed)
    elseif type(answer) ~= "nil" and not handle.is_tensor(answer) then
      errors.raise("%s: gradient %d is %s, not a tensor or nil", name, position, errors.describe(answer))
    end
  end
end

--- `places` lists which of forward's `count` results were tensors.
---@param name string
---@param backward function
---@param context ddp.autograd.Context
---@param places integer[]
---@param count integer
---@return ddp.Callback
local function callback_for(name, backward, context, places, count)
  local input_count = #context.needs_input_grad
  return function(running, gradients)
    local spread = {}
    for position, place in ipairs(places) do
      spread[place] = gradients[position]
    end
    for position = 1, input_count do
      context.needs_input_grad[position] = C.ddp_walk_needs_answer(running, position - 1)
    end
    context.running = running
    local outcome = pack(xpcall(backward, unwind.note, context, unpack(spread, 1, count)))
    context.running = nil
    if not outcome[1] then
      unwind.resume(outcome[2])
    end
    local answers = { unpack(outcome, 2, outcome.n) }
    check_answers(name, answers, outcome.n - 1, context.needs_input_grad)
    return answers
  end
end

---@param name string
---@param number integer
---@param lists { inputs: table, outputs: table, saved: table }
---@param results ffi.cdata*
---@return integer status
local function record_step(name, number, lists, results)
  local inputs, saved =
    backward_pass.pointers(lists.inputs, lists.inputs.n), backward_pass.pointers(lists.saved, lists.saved.n)
  local outputs = backward_pass.pointers(lists.outputs, #lists.outputs)
  local step =
    ffi.new("ddp_custom_step", name, number, inputs, lists.inputs.n, outputs, #lists.outputs, saved, lists.saved.n)
  local line = call_site.for_all and errors.call_site() or nil
  local status = call_site.call_from(line, C.ddp_record_custom_step, step, results)
  -- A pointer in a C struct does not keep its array alive, but this use does.
  inputs[0], outputs[0], saved[0] = nil, nil, nil
  return status
end

--- Records a graph node for the tensors among `returned`, whose gradient is `backward`.
---@param name string
---@param backward function
---@param context ddp.autograd.Context
---@param inputs table
---@param returned table
local function record(name, backward, context, inputs, returned)
  local outputs, places = {}, {}
  for place = 1, returned.n do
    if handle.is_tensor(returned[place]) then
      outputs[#outputs + 1], places[#places + 1] = returned[place], place
    end
  end
  local lists, results =
    { inputs = inputs, outputs = outputs, saved = context.saved }, backward_pass.pointers({}, #outputs)
  context.saved = { n = context.saved.n }
  callbacks.add(callback_for(name, backward, context, places, returned.n), function(number)
    memory.call_retrying(record_step, name, number, lists, results)
  end)
  for position, place in ipairs(places) do
    returned[place] = handle.wrap(results[position - 1])
  end
end

--- Returns a function that runs `forward(ctx, ...)` unrecorded. `backward(ctx, ...)` takes a gradient for each
--- result, and returns one, or nil, for each argument.
---@param name string
---@param steps { forward: function, backward: function }
---@return function
return function(name, steps)
  local check = checks("Function")
  check:that("name", name, type(name) == "string", "a string")
  check:that("the second argument", steps, type(steps) == "table", "a table with forward and backward")
  local forward, backward = check:callable("forward", steps.forward), check:callable("backward", steps.backward)
  return function(...)
    local inputs, needed, is_recorded = pack(...), {}, false
    for position = 1, inputs.n do
      needed[position] = mode.is_grad_enabled()
        and handle.is_tensor(inputs[position])
        and inputs[position].requires_grad
      is_recorded = is_recorded or needed[position]
    end
    local context = handle.keep(setmetatable({ needs_input_grad = needed, saved = { n = 0 } }, Context))
    local returned = pack(mode.with(false, forward, context, ...))
    if is_recorded then
      record(name, backward, context, inputs, returned)
    end
    return unpack(returned, 1, returned.n)
  end
end
