--- Makes a causal language model from the options of its function.
local ddp = require("ddp")
local hub = require("ddp.models.hub")
local loading = require("ddp.models.common.loading")
local random = require("ddp.internal.random")

local HEAD = "lm_head.weight"

--- A family's config.lua.
---@class ddp.models.Config
---@field read fun(source: ddp.models.Source): table<string, any>
---@field merge fun(source: ddp.models.Source, given: table, stored: table, state: table): table<string, any>
---@field complete fun(given: table<string, any>): table<string, any>

---@param Class ddp.models.CausalLM
---@param config ddp.models.Config
---@param source ddp.models.Source
---@param given table<string, any>
---@return ddp.models.CausalLM
local function from_source(Class, config, source, given)
  local stored, family = config.read(source), Class.family
  local state = loading.renamed(hub.weights(source), family.rename)
  local embedding = ("%s.%s.weight"):format(family.body, family.embedding)
  state[embedding] = state[embedding] or state[HEAD]
  -- As in transformers, a head that differs from the embedding is kept, whatever config.json says.
  stored.tie_word_embeddings = stored.tie_word_embeddings ~= false
    and (not state[HEAD] or rawequal(state[HEAD], state[embedding]) or state[HEAD]:equal(state[embedding]))
  local settings = config.merge(source, given, stored, state)
  if stored.tie_word_embeddings then
    state[HEAD] = state[embedding]
  end
  local model = loading.outline(family.name, Class, settings, given)
  loading.require_fit(source, state, model:state_dict())
  loading.allocate(model, given):load_state_dict(state)
  model.name_or_path = source.name
  return model:eval()
end

---@param Class ddp.models.CausalLM
---@param config ddp.models.Config
---@param given table<string, any>
---@return ddp.models.CausalLM
local function untrained(Class, config, given)
  local model = loading.allocate(loading.outline(Class.family.name, Class, config.complete(given), given), given)
  model:reset_parameters()
  return model
end

---@param Class ddp.models.CausalLM
---@param config ddp.models.Config
---@param given table<string, any>
---@return any
return function(Class, config, given)
  -- With `pretrained = rank == 0 and name`, the ranks must be left with one random stream, and dropout off on all.
  if given.pretrained then
    return (ddp.scope(from_source, Class, config, hub.source(Class.family.name, given.pretrained), given))
  elseif given.pretrained == false then
    return (random.aside(untrained, Class, config, given):eval())
  end
  return (untrained(Class, config, given))
end
