--- peft's files: adapter_config.json and adapter_model.safetensors.
local common = require("ddp.models.common.config")
local disk = require("ddp.models.disk")
local errors = require("ddp.internal.errors")
local hub = require("ddp.models.hub")
local json = require("ddp.json")
local loading = require("ddp.models.common.loading")
local saving = require("ddp.models.common.saving")
local targets = require("ddp.models.lora.targets")

local files = {}

local CONFIG, PREFIX = "adapter_config.json", "base_model.model."

--- Keys that we read, that only chose the layers, or that change nothing. Any other must be off, so that a variant that
--- peft gains later is refused too.
local KNOWN = {}
for key in
  ([[r lora_alpha lora_dropout use_rslora modules_to_save target_modules exclude_modules layers_to_transform
  layers_pattern fan_in_fan_out auto_mapping base_model_name_or_path revision inference_mode peft_version task_type
  megatron_core qalora_group_size runtime_config eva_config]]):gmatch("%S+")
do
  KNOWN[key] = true
end

--- Other ways to start change the frozen weights too, and the file does not hold those.
local SUPPORTED = {
  peft_type = { LORA = true },
  bias = { none = true },
  init_lora_weights = { [true] = true, gaussian = true, orthogonal = true, eva = true },
}

--- Reads the settings and the weights. The weights' names say which layers have adapters.
---@param source ddp.models.Source
---@return table<string, any> settings
---@return table<string, ddp.Tensor> state
function files.read(source)
  local stored = disk.read_json("lora", hub.get(source, CONFIG))
  for key, value in pairs(stored) do
    local is_off = not value or (type(value) == "table" and next(value) == nil)
    if not (KNOWN[key] or is_off or (SUPPORTED[key] or {})[value]) then
      common.refuse(source, tostring(key), value, CONFIG)
    end
  end
  local path = source.file and not source.file:find("%.json$") and source.file
  local state = loading.renamed(
    hub.tensors(source, path or hub.get(source, "adapter_model.safetensors")),
    function(name)
      return name:sub(1, #PREFIX) == PREFIX and name:sub(#PREFIX + 1) or name
    end
  )
  stored.target_modules = {}
  for name in pairs(state) do
    stored.target_modules[#stored.target_modules + 1] = name:match("^(.*)%.lora_A%.weight$")
      or name:match("^(.*)%.lora_embedding_A$")
  end
  return stored, state
end

--- The tensors that peft's file holds.
---@param state table<string, ddp.Tensor>
---@param trained string[] the modules that are trained whole
---@return table<string, ddp.Tensor>
function files.adapter_weights(state, trained)
  local kept = {}
  for name, tensor in pairs(state) do
    kept[name] = (name:find("%.lora_[AB]%.weight$") or targets.is_within(name, trained)) and tensor or nil
  end
  return kept
end

---@param model ddp.models.Lora
---@param folder any
function files.write(model, folder)
  for _, name in ipairs({ "/model.safetensors", "/model.safetensors.index.json" }) do
    if disk.is_file(saving.checked_folder(folder) .. name) then
      local message = "%s holds a whole model, which transformers would put these adapters on; use another folder"
      errors.raise("save_pretrained: " .. message, folder)
    end
  end
  local settings, state = model.peft_config, {}
  for name, tensor in pairs(files.adapter_weights(model:state_dict(), settings.modules_to_save)) do
    state[PREFIX .. name] = tensor
  end
  saving.write(folder, "adapter_", state, {
    peft_type = "LORA",
    task_type = model.task_type or json.null,
    base_model_name_or_path = model.name_or_path or json.null,
    inference_mode = true,
    r = settings.r,
    lora_alpha = settings.lora_alpha,
    lora_dropout = common.float(settings.lora_dropout),
    use_rslora = settings.use_rslora,
    bias = "none",
    fan_in_fan_out = model:get_submodule(settings.target_modules[1]).base_layer.fan_in_fan_out == true,
    target_modules = targets.shortest(model, settings.target_modules),
    modules_to_save = settings.modules_to_save[1] and settings.modules_to_save or json.null,
  })
end

return files
