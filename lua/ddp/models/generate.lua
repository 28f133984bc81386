--- Continues sequences a token at a time. With the cache, a step computes only its new token.
local checks = require("ddp.internal.checks")
local config = require("ddp.models.common.config")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local keywords = require("ddp.internal.keywords")
local unwind = require("ddp.internal.unwind")

local check = checks("generate")

---@param given table<string, any>
---@param defaults table<string, any> the model's config
---@return table<string, any>
local function settings_of(given, defaults)
  ---@type table<string, any>
  local settings = {
    max_new_tokens = check:integer("max_new_tokens", given.max_new_tokens, 0, 20),
    temperature = check:number("temperature", given.temperature, 0, math.huge, 1),
    top_k = check:integer("top_k", given.top_k, 0, 50),
    top_p = check:number("top_p", given.top_p, 0, 1, 1),
    repetition_penalty = check:number("repetition_penalty", given.repetition_penalty, 0, math.huge, 1),
    use_cache = check:boolean("use_cache", given.use_cache, true),
    window = defaults.n_positions ~= nil and check:integer("config.n_positions", defaults.n_positions, 1) or math.huge,
  }
  check:that("repetition_penalty", 0, settings.repetition_penalty > 0, "above 0, and 1 for none")
  local asks_to_sample = (given.temperature or given.top_k or given.top_p) ~= nil
  settings.do_sample = check:boolean("do_sample", given.do_sample, asks_to_sample) and settings.temperature > 0
  for _, key in ipairs({ "eos_token_id", "pad_token_id" }) do
    settings[key] = config.token(check, key, given[key] == nil and defaults[key] or given[key], defaults.vocab_size)
  end
  return settings
end

--- Makes each token that a sequence has had less likely, once.
---@param logits ddp.Tensor shape (N, vocabulary)
---@param ids ddp.Tensor shape (N, T)
---@param mask ddp.Tensor?
---@param penalty number
---@return ddp.Tensor
local function with_penalty(logits, ids, mask, penalty)
  if penalty == 1 then
    return logits
  end
  -- Padding does not count, and the last token is never padding.
  ids = mask and ddp.where(mask:bool(), ids, ids:narrow(2, ids:size(2), 1)) or ids
  local seen = logits:gather(2, ids)
  return logits:scatter(2, ids, ddp.where(seen:lt(0), seen * penalty, seen / penalty))
end

---@param logits ddp.Tensor shape (N, vocabulary)
---@param settings table<string, any>
---@return ddp.Tensor # shape (N, 1)
local function choose(logits, settings)
  if not settings.do_sample then
    return logits:argmax(2, true)
  end
  local vocabulary = logits:size(2)
  local scores, tokens = logits:topk(settings.top_k > 0 and math.min(settings.top_k, vocabulary) or vocabulary)
  -- With the best at 0, no temperature is so low that it overflows.
  local chances = ((scores - scores:narrow(2, 1, 1)):double() / settings.temperature):softmax(2)
  if settings.top_p < 1 then
    chances = chances:masked_fill((chances:cumsum(2) - chances):gt(settings.top_p), 0)
  end
  return tokens:gather(2, chances:multinomial(1))
end

---@param tensor ddp.Tensor
---@param count integer
---@return ddp.Tensor
local function last(tensor, count)
  return tensor:narrow(2, tensor:size(2) - count + 1, count)
end

--- The logits of the next token. Past its window the model sees the latest tokens, whose positions then change with
--- every step, so that the cache is of no use. A model that leaves the cache empty gets all tokens each time.
---@param model ddp.nn.Module|function
---@param ids ddp.Tensor
---@param mask ddp.Tensor?
---@param cache table?
---@param window number
---@return ddp.Tensor
local function next_logits(model, ids, mask, cache, window)
  window = math.min(ids:size(2), window)
  cache = ids:size(2) == window and cache or nil
  local fresh = cache and next(cache) ~= nil and 1 or window
  mask = mask and last(mask, window)
  local logits = model(last(ids, fresh), {
    attention_mask = mask,
    position_ids = mask and last(mask:cumsum(2):clamp(1), fresh),
    past_key_values = cache,
    logits_to_keep = 1,
  })
  local shape = check:tensor("what the model returns", logits).shape
  local fits = #shape == 3 and shape[1] == ids:size(1) and shape[2] > 0
  check:that("the shape of the model's logits", shape, fits, ("{%d, tokens, vocabulary}"):format(ids:size(1)))
  logits = logits:select(2, -1)
  return logits.dtype == "float64" and logits or logits:float()
end

---@param model ddp.nn.Module|function
---@param ids ddp.Tensor
---@param mask ddp.Tensor?
---@param settings table<string, any>
---@return ddp.Tensor
local function extend(model, ids, mask, settings)
  local cache, stops = settings.use_cache and {} or nil, settings.eos_token_id
  stops = type(stops) == "number" and { stops } or stops
  local has_ended = ids:new_zeros({ ids:size(1), 1 }, { dtype = "bool" })
  for _ = 1, settings.max_new_tokens do
    local logits = next_logits(model, ids, mask, cache, settings.window)
    local tokens = choose(with_penalty(logits, ids, mask, settings.repetition_penalty), settings)
    if stops then
      tokens = tokens:masked_fill(has_ended, settings.pad_token_id or stops[1])
      for _, stop in ipairs(stops) do
        has_ended = has_ended:logical_or(tokens:eq(stop))
      end
    end
    ids, mask = ddp.cat({ ids, tokens }, 2), mask and ddp.cat({ mask, ddp.ones_like(tokens) }, 2)
    if stops and has_ended:all():item() then
      break
    end
  end
  return ids
end

---@param list table
---@return ddp.Tensor
local function ids_from_list(list)
  local ids = ddp.tensor(list, "float64", "cpu")
  local fractional = ids[ids:frac():ne(0)]
  if fractional:numel() > 0 then
    errors.raise("generate: input_ids has %s, but token ids are whole numbers", fractional:tolist()[1])
  end
  return ids:to(ddp.get_default_device(), "int64")
end

---@param modes table<ddp.nn.Module, boolean>
local function restore(modes)
  for module, is_training in pairs(modes) do
    module.training = is_training
  end
end

local OPTIONS = { "input_ids", "max_new_tokens", "do_sample", "temperature", "top_k", "top_p", "attention_mask" }
table.move({ "eos_token_id", "pad_token_id", "use_cache", "repetition_penalty" }, 1, 4, #OPTIONS + 1, OPTIONS)

--- generate(model, input_ids, max_new_tokens = 20, do_sample?, temperature = 1, top_k = 50, top_p = 1, attention_mask?,
--- eos_token_id?, pad_token_id?, use_cache = true, repetition_penalty = 1): the ids, (T) or (N, T), followed by new
--- ones. It takes the best token, or samples if `do_sample`, `temperature`, `top_k` or `top_p` is given. It calls
--- `model(ids, { attention_mask, position_ids, past_key_values, logits_to_keep })` for logits (N, T, vocabulary),
--- without gradients or dropout.
---@param model ddp.nn.Module|function
---@param ... any
---@return ddp.Tensor
return function(model, ...)
  local given, module = keywords("generate", OPTIONS, ...), ddp.nn.is_module(model) and model --[[@as any]]
  check:callable("model", model)
  local settings = settings_of(given, module and type(module.config) == "table" and module.config or {})
  local ids, mask = given.input_ids, given.attention_mask
  ids = type(ids) == "table" and ids_from_list(ids) or ids
  local is_ids = ddp.is_tensor(ids) and (ids.dtype == "int64" or ids.dtype == "int32")
  check:that("input_ids", ids, is_ids, "an int64 tensor or a list of at least one token id, such as eos_token_id")
  local shape, device = ids.shape, (module and module:parameters()[1] or ids).device
  check:that("the shape of input_ids", shape, #shape == 1 or #shape == 2, "{tokens} or {sequences, tokens}")
  if shape[#shape] == 0 then
    errors.raise("generate: input_ids has no token to go on from; start with one, such as eos_token_id")
  end
  if mask ~= nil then
    local wanted = table.concat(shape, ", ")
    local fits = table.concat(check:tensor("attention_mask", mask).shape, ", ") == wanted
    check:that("the shape of attention_mask", mask.shape, fits, "{" .. wanted .. "}")
    mask = mask:ne(0):to(device, "int64"):reshape(-1, shape[#shape])
    if last(mask, 1):eq(0):any():item() then
      errors.raise("generate: attention_mask ends in 0; pad prompts on the left, since they go on at the right")
    end
  end
  local modes = {}
  for _, part in ipairs(module and module:modules() or {}) do
    modes[part] = part.training
  end
  if module then
    module:eval()
  end
  ids = ids:to(device, "int64"):reshape(-1, shape[#shape])
  ids = unwind.finally(restore, modes, ddp.no_grad, extend, model, ids, mask, settings)
  return #shape == 1 and ids[1] or ids
end
