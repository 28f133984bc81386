-- usage: ddp-lua spec/ops/fuzz/run.lua SEED CALLS [NAME...]
-- Makes CALLS random calls of each public function and layer, or of those named. Each is printed before it runs, so the
-- last line names a call that crashes or hangs. A call must return, or raise the library's message at its own line.
local calls = require("spec.ops.fuzz.calls")
local ddp = require("ddp")
local forms = require("spec.ops.fuzz.forms")
local operators = require("ddp.internal.operators")

local MEMORY_LIMIT = 4 * 2 ^ 20
local MOST_ELEMENTS_FOLLOWED = 2 ^ 16
local LUA_S_OWN_ERRORS = { "attempt to ", "bad argument", "cannot convert", "not enough memory", "stack overflow" }

local seed, count, wanted = tonumber(arg[1]), tonumber(arg[2]), {}
for position = 3, #arg do
  wanted[arg[position]] = true
end

--- Reads the results, and differentiates them once or twice.
function forms.use(twice, result, ...)
  if type(result) == "table" then
    forms.use(twice, result[1], result[2])
  elseif ddp.is_tensor(result) and result:numel() <= MOST_ELEMENTS_FOLLOWED then
    tostring(result)
    if result.requires_grad then
      result:backward(ddp.ones_like(result), { create_graph = twice, retain_graph = true })
      forms.use_gradients(twice)
    end
  end
  if select("#", ...) > 0 then
    forms.use(twice, ...)
  end
end

function forms.use_gradients(twice)
  for _, leaf in ipairs(forms.leaves) do
    local grad = leaf.grad
    if twice and grad and grad.requires_grad then
      grad:backward(ddp.ones_like(grad), { retain_graph = true })
    end
  end
end

local function is_proper(message)
  for _, text in ipairs(LUA_S_OWN_ERRORS) do
    if message:find(text, 1, true) then
      return false
    end
  end
  return message:find("^call:1: ") or message:find("^[^:]*fuzz/[%w_]+%.lua:%d+: ")
end

local device = ddp.get_default_device()
ddp.set_memory_limit(MEMORY_LIMIT)
ddp.set_memory_limit(MEMORY_LIMIT, device)
io.stdout:setvbuf("line")

local function bytes_in_use()
  ddp.empty_cache()
  return ddp.memory_stats(device).allocated_bytes
end

local made, returned, faults, bytes_before = 0, 0, 0, bytes_in_use()
for number, target in ipairs(calls.targets()) do
  math.randomseed(seed * 1000 + number)
  for _ = 1, (next(wanted) == nil or wanted[target.name]) and count or 0 do
    local source = ("use(%s, %s)"):format(math.random() < 0.5, target.draw())
    print(target.name, source)
    operators.manual_seed(seed) -- ddp.manual_seed would start math.random again too, and so repeat one call.
    local succeeded, message = pcall(assert(load(source, "=call", "t", forms)))
    ddp.set_default_device(device)
    for _, leaf in ipairs(forms.leaves) do
      leaf.grad = nil -- Under create_graph, a leaf and its gradient hold each other.
    end
    forms.leaves, made, returned = {}, made + 1, returned + (succeeded and 1 or 0)
    if not succeeded and not is_proper(tostring(message)) then
      faults = faults + 1
      io.stderr:write(("%s\n  raised %s\n"):format(source, message))
    end
  end
end
print(("%d calls, %d returned, %d faults, %d bytes kept"):format(made, returned, faults, bytes_in_use() - bytes_before))
