--- LoRA: freezes a model, and trains updates of low rank to some of its linear layers.
local LoraLinear = require("ddp.models.lora.layer")
local checks = require("ddp.internal.checks")
local class = require("ddp.nn.class")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local files = require("ddp.models.lora.files")
local hub = require("ddp.models.hub")
local keywords = require("ddp.internal.keywords")
local loading = require("ddp.models.common.loading")
local random = require("ddp.internal.random")
local targets = require("ddp.models.lora.targets")
local tree = require("ddp.nn.tree")

local nn = ddp.nn

local check = checks("lora")

--- Gives the named modules copies of the parameters that others have too, so that changing them changes nothing else.
---@param model ddp.nn.Module
---@param names string[]
local function untie(model, names)
  local uses = {}
  for _, module in ipairs(model:modules()) do
    for _, parameter in ipairs(module:parameters(false)) do
      uses[parameter.id] = (uses[parameter.id] or 0) + 1
    end
  end
  for name, module in model:named_modules() do
    for key, parameter in module:named_parameters("", false) do
      if uses[parameter.id] > 1 and targets.is_within(name, names) then
        uses[parameter.id] = uses[parameter.id] - 1
        module[key] = nn.Parameter(parameter:detach():clone(), false)
      end
    end
  end
end

--- A model with adapters. It has the methods of its own class too.
---@class ddp.models.Lora: ddp.nn.Module
---@field peft_config table<string, any> the settings, with the full names of the modules
local Lora = {}

--- Adds the adapters to the frozen weights and removes them. The model is then of its own kind again, and still frozen.
---@return ddp.nn.Module
function Lora:merge()
  local record = tree.record(self, "merge")
  untie(self, self.peft_config.target_modules)
  for _, name in ipairs(self.peft_config.target_modules) do
    self:set_submodule(name, self:get_submodule(name):merged())
  end
  self.peft_config = nil
  class.change(record, record.class.super)
  return self
end

--- Writes adapter_config.json and adapter_model.safetensors, for `pretrained` here and for peft. Of the ranks that call
--- it, one writes; all must call it if the model is sharded.
---@param folder string
function Lora:save_pretrained(folder)
  files.write(self, folder)
end

--- Methods that a class gains, unlike functions in fields, are no state that a checkpoint would have to keep.
---@param model ddp.nn.Module
local function add_methods(model)
  local record = tree.record(model, "lora")
  local Adapted = class.new(record.class.class_name, record.class)
  Adapted.merge, Adapted.save_pretrained = Lora.merge, Lora.save_pretrained
  class.change(record, Adapted)
end

---@param option string
---@param value any
---@param expected string
---@return string[]
local function checked_names(option, value, expected)
  local is_list = type(value) == "table" and (value[1] ~= nil or next(value) == nil)
  for _, name in ipairs(is_list and value or {}) do
    is_list = is_list and type(name) == "string" and name ~= ""
  end
  return check:that(option, value, is_list, expected)
end

---@param model ddp.nn.Module
---@param given table<string, any>
---@param is_stored boolean? peft lists the heads of all kinds of model, so a file's modules_to_save need not all exist
---@return table<string, any>
local function settings_of(model, given, is_stored)
  local endings = given.target_modules or model.lora_targets
  if endings ~= "all-linear" then
    checked_names("target_modules", endings, 'a list of names such as { "q_proj", "v_proj" }, or "all-linear"')
  end
  local trained = given.modules_to_save or not is_stored and model.lora_modules_to_save or {}
  trained = targets.matching(model, "modules_to_save", checked_names("modules_to_save", trained, "a list"), is_stored)
  return {
    r = check:integer("r", given.r, 1, 8),
    lora_alpha = check:number("lora_alpha", given.lora_alpha, 0, math.huge, 8),
    lora_dropout = check:number("lora_dropout", given.lora_dropout, 0, 1, 0),
    use_rslora = check:boolean("use_rslora", given.use_rslora, false),
    target_modules = targets.to_adapt(model, endings, trained),
    modules_to_save = trained,
  }
end

---@param model ddp.nn.Module
---@param settings table<string, any>
local function adapt(model, settings)
  untie(model, settings.modules_to_save)
  model:requires_grad_(false)
  for _, name in ipairs(settings.modules_to_save) do
    model:get_submodule(name):requires_grad_(true)
  end
  for _, name in ipairs(settings.target_modules) do
    model:set_submodule(name, LoraLinear(model:get_submodule(name), settings))
  end
  model.peft_config = settings
  add_methods(model)
end

--- Changes nothing unless the file fits.
---@param model ddp.nn.Module
---@param source ddp.models.Source
---@param dropout any
local function adapt_from_source(model, source, dropout)
  local stored, state = files.read(source)
  stored.lora_dropout = dropout or stored.lora_dropout
  local settings, present = settings_of(model, stored, true), model:state_dict()
  local wanted = files.adapter_weights(present, settings.modules_to_save)
  for _, name in ipairs(settings.target_modules) do
    local layer = model:get_submodule(name)
    wanted[name .. ".lora_A.weight"] = ddp.empty({ settings.r, layer.in_features }, { device = "meta" })
    wanted[name .. ".lora_B.weight"] = ddp.empty({ layer.out_features, settings.r }, { device = "meta" })
  end
  -- Where the head has an adapter, peft also stores the frozen head and embedding.
  for name in pairs(state) do
    wanted[name] = wanted[name] or present[name:gsub("%.base_layer%.", ".")]
  end
  loading.require_fit(source, state, wanted)
  random.aside(adapt, model, settings)
  nn.Module.load_state_dict(model, state, false)
end

local OPTIONS = { "r", "lora_alpha", "lora_dropout", "target_modules", "modules_to_save", "use_rslora", "pretrained" }

--- lora(model, r = 8, lora_alpha = 8, lora_dropout = 0, target_modules?, modules_to_save?, use_rslora = false,
--- pretrained?): freezes the model, gives some linear layers adapters of rank `r`, and returns it. `target_modules`
--- lists the ends of their names, or is "all-linear"; by default they are peft's for the library's models. The
--- `modules_to_save` are trained whole. `pretrained` reads adapters from a folder or from huggingface.co.
---@param model ddp.nn.Module
---@param ... any
---@return ddp.models.Lora
return function(model, ...)
  local given = keywords("lora", OPTIONS, ...)
  check:that("model", model, nn.is_module(model), "a module")
  for name, module in model:named_modules() do
    if module:is_a(LoraLinear) then
      errors.raise("lora: %s has an adapter already; call merge() first", name)
    end
  end
  if given.pretrained then
    for _, option in ipairs({ "r", "lora_alpha", "target_modules", "modules_to_save", "use_rslora" }) do
      check:that(option, given[option], given[option] == nil, "left out with pretrained, whose files give it")
    end
    adapt_from_source(model, hub.source("lora", given.pretrained), given.lora_dropout)
  else
    adapt(model, settings_of(model, given))
  end
  return model --[[@as ddp.models.Lora]]
end
