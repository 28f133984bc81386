--- Runs the engine's backward pass. C never calls Lua: at a hook or a function written in Lua the pass pauses, and this
--- module runs the callback and resumes it. ddp.h calls a pass a `ddp_walk`.
local autocast = require("ddp.tensor.autocast")
local call_site = require("ddp.internal.call_site")
local callbacks = require("ddp.autograd.callbacks")
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local handle = require("ddp.internal.handle")
local memory = require("ddp.internal.memory")
local mode = require("ddp.autograd.mode")
local native = require("ddp.internal.native")
local unwind = require("ddp.internal.unwind")

local C = native.C

local backward_pass = {
  --- Counts the passes that add to the leaves' gradients, and so not those of autograd.grad.
  count = 0,
}

local Pointers, Request = ffi.typeof("ddp_tensor *[?]"), ffi.typeof("ddp_walk_request")
local Pause, WalkPointer = ffi.typeof("ddp_pause"), ffi.typeof("ddp_walk *[1]")

--- A C array of the tensors' pointers, with NULL for anything else.
---@param tensors table<integer, any>
---@param count integer
---@return any
function backward_pass.pointers(tensors, count)
  ---@type any
  local pointers = Pointers(count + 1)
  for position = 1, count do
    if handle.is_tensor(tensors[position]) then
      pointers[position - 1] = handle.pointer(tensors[position])
    end
  end
  return pointers
end

---@class ddp.BackwardRequest
---@field outputs ddp.Tensor[]
---@field gradients table<integer, ddp.Tensor>
---@field inputs ddp.Tensor[]
---@field retain_graph boolean
---@field create_graph boolean

---@param request ddp.BackwardRequest
---@param started any receives the pass
---@return integer status
local function begin(request, started)
  local outputs = backward_pass.pointers(request.outputs, #request.outputs)
  local gradients = backward_pass.pointers(request.gradients, #request.outputs)
  local inputs = backward_pass.pointers(request.inputs, #request.inputs)
  local fields =
    Request(outputs, gradients, #request.outputs, inputs, #request.inputs, request.retain_graph, request.create_graph)
  local status = C.ddp_walk_begin(fields, started)
  -- A pointer in a C struct does not keep its array alive, but this use does.
  outputs[0], gradients[0], inputs[0] = nil, nil, nil
  return status
end

---@param running ffi.cdata*
---@param answers table<integer, ddp.Tensor>
---@param count integer
---@return integer status
local function send_answers(running, answers, count)
  return C.ddp_walk_answer(running, backward_pass.pointers(answers, count))
end

---@param running ffi.cdata*
---@param pause any
---@param create_graph boolean
local function answer(running, pause, create_graph)
  local gradients = {}
  for position = 1, pause.gradient_count do
    gradients[position] = handle.wrap_optional(C.ddp_walk_paused_gradient(running, position - 1))
  end
  local callback = callbacks.get(tonumber(pause.callback) or 0)
  local answers = autocast.inside(nil, mode.with, create_graph, callback, running, gradients)
  memory.call_retrying(send_answers, running, answers, pause.answer_count)
end

---@param running ffi.cdata*
---@param request ddp.BackwardRequest
---@param line string?
---@return table<integer, ddp.Tensor>
local function run_to_end(running, request, line)
  local pause, has_collected = Pause(), false
  repeat
    local status = call_site.call_from(line, C.ddp_walk_run, running, pause)
    if status == C.DDP_PAUSED then
      callbacks.sweep()
      answer(running, pause, request.create_graph)
      has_collected = false
    elseif status == C.DDP_OUT_OF_MEMORY and not has_collected then
      has_collected = true
      memory.collect()
    else
      native.check(status)
    end
  until status == C.DDP_OK
  local results = {}
  for position = 1, #request.inputs do
    results[position] = handle.wrap_optional(C.ddp_walk_result(running, position - 1))
  end
  return results
end

--- Runs a pass, and returns the gradient of each input that got one.
---@param request ddp.BackwardRequest
---@return table<integer, ddp.Tensor>
function backward_pass.run(request)
  ---@type any
  local started = WalkPointer()
  -- Collectives in backward show this line when ranks disagree.
  local line = (C.ddp_job_size() > 1 or call_site.for_all) and errors.call_site() or nil
  C.ddp_set_site(line)
  backward_pass.count = backward_pass.count + (#request.inputs == 0 and 1 or 0)
  memory.call_retrying(begin, request, started)
  local succeeded, results = xpcall(run_to_end, unwind.note, started[0], request, line)
  C.ddp_walk_end(started[0])
  callbacks.sweep()
  if not succeeded then
    unwind.resume(results)
  end
  return results
end

return backward_pass
