-- The half of check.py that runs here: writes a model, its adapters and their merge, each with its logits.
-- usage: ddp-lua export.lua llama|gpt2|bert PRETRAINED FOLDER, where FOLDER holds inputs.safetensors
local ddp = require("ddp")

local family, pretrained, folder = unpack(arg)
local inputs, results = ddp.load(folder .. "/inputs.safetensors"), {}

local function export(name, model)
  results[name] = ddp.no_grad(model, inputs.ids + 1, inputs.mask)
  model:save_pretrained(folder .. "/" .. name)
end

ddp.manual_seed(0)
local model = ddp.models[family]({ pretrained = pretrained })
export("whole", model)
if family == "bert" then
  model = ddp.models.bert({ pretrained = pretrained, num_labels = 5 })
  export("classifier", model)
end
ddp.models.lora(model, { r = 4, lora_alpha = 12, target_modules = "all-linear" })
for _, parameter in ipairs(model:parameters()) do
  if parameter.requires_grad then
    ddp.nn.init.normal_(parameter, 0, 0.03)
  end
end
export("adapters", model)
export("merged", model:merge())
ddp.save(folder .. "/results.safetensors", results)
