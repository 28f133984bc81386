--- Writes a folder for Hugging Face's libraries.
---
--- Scripts call this on all ranks or on one, so it is no collective, unless the weights are sharded. Instead, the ranks
--- that call it take turns with a lock on the folder. The first writes, and the others find their weights there.
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local digest = require("ddp.data.digest")
local disk = require("ddp.models.disk")
local errors = require("ddp.internal.errors")
local json = require("ddp.json")

local saving = {}

local DIGEST = "ddp.digest"

---@param state table<string, ddp.Tensor>
---@param is_mapped boolean? a copy, unlike reading, leaves no page of the file in memory
---@return string
local function digest_of(state, is_mapped)
  local names, result = {}, 0
  for name in pairs(state) do
    names[#names + 1] = name
  end
  table.sort(names)
  for _, name in ipairs(names) do
    result = digest.tensor(digest.text(result, name), is_mapped and state[name]:clone() or state[name])
  end
  return ("%.17g"):format(result)
end

---@param path string
---@param state table<string, ddp.Tensor>
local function write_weights_once(path, state)
  local metadata = { format = "pt", [DIGEST] = digest_of(state) }
  local found = disk.with_folder_lock(disk.parent(path), function()
    local is_readable, stored, stored_metadata = pcall(ddp.load, path, { mmap = true })
    if is_readable and stored_metadata and stored_metadata[DIGEST] == metadata[DIGEST] then
      return stored
    end
    ddp.save(path, state, { metadata = metadata })
    return nil
  end)
  -- Another program may have changed the weights and kept the metadata.
  if found and digest_of(found, true) ~= metadata[DIGEST] then
    ddp.save(path, state, { metadata = metadata })
  end
end

---@param state table<string, ddp.Tensor>
---@return boolean
local function is_sharded(state)
  for _, tensor in pairs(state) do
    if tensor.split_dim then
      return true
    end
  end
  return false
end

---@param problem string?
local function raise_any(problem)
  if problem then
    errors.raise("save_pretrained: %s", problem)
  end
end

---@param folder any
---@return string
function saving.checked_folder(folder)
  return checks("save_pretrained"):that("folder", folder, type(folder) == "string" and folder:find("^%Z+$"), "a path")
end

--- Of the ranks that call it, one writes.
---@param folder string
---@param name string
---@param text string
local function write_text_once(folder, name, text)
  local path = folder .. "/" .. name
  raise_any(disk.with_folder_lock(folder, function()
    return not (disk.is_file(path) and disk.read("save_pretrained", path) == text) and disk.write(path, text) or nil
  end))
end

--- Both files are in place when it returns, on whichever rank.
---@param folder string
---@param prefix string of the files' names: "" for a model, and "adapter_" for adapters
---@param state table<string, ddp.Tensor>
---@param entries table<string, any> of the config
function saving.write(folder, prefix, state, entries)
  local text, path = json.encode(entries, { indent = 2 }) .. "\n", ("%s/%smodel.safetensors"):format(folder, prefix)
  raise_any(disk.make_folder(folder))
  if ddp.dist.world_size() == 1 or is_sharded(state) then
    ddp.save(path, state, { metadata = { format = "pt" } })
  else
    write_weights_once(path, state)
  end
  write_text_once(folder, prefix .. "config.json", text)
end

--- A generation_config.json that the folder already has would bring back an earlier model's stops. It is edited as
--- text, since decoding would turn its 2.0 into a 2, which transformers refuses.
---@param folder string
---@param stops any the eos_token_id of config.json
function saving.update_stops(folder, stops)
  local name, key = "generation_config.json", '("eos_token_id"%s*:%s*)'
  if disk.is_file(folder .. "/" .. name) then
    local text, entry = disk.read("save_pretrained", folder .. "/" .. name), "%1" .. json.encode(stops)
    write_text_once(folder, name, (text:gsub(key .. "%b[]", entry):gsub(key .. "[%w.-]+", entry)))
  end
end

--- Writes a whole model.
---@param folder any
---@param state table<string, ddp.Tensor>
---@param entries table<string, any>
function saving.write_model(folder, state, entries)
  if disk.is_file(saving.checked_folder(folder) .. "/adapter_config.json") then
    raise_any(
      ("%s holds adapters, which transformers would put on top of this model; use another folder"):format(folder)
    )
  end
  for name in pairs(state) do
    if name:find("%.lora_A%.weight$") then
      raise_any(("a part of the model has adapters (%s); call its merge or its save_pretrained"):format(name))
    end
  end
  saving.write(folder, "", state, entries)
end

return saving
