--- The environment variables of Hugging Face's Python library, with its meanings.
local disk = require("ddp.models.disk")

local settings = {}

local DEFAULT_STALL_SECONDS, MOST_STALL_SECONDS = 60, 1e6
local TRUTHS = { ["1"] = true, on = true, yes = true, ["true"] = true }

---@param name string
---@return string?
local function variable(name)
  local value = os.getenv(name) or ""
  if value:find("^~/") then
    return (os.getenv("HOME") or "~") .. value:sub(2)
  end
  return value ~= "" and value or nil
end

---@param name string
---@return boolean
local function is_set(name)
  return TRUTHS[(variable(name) or ""):lower()] == true
end

---@return string
local function home()
  local caches = variable("XDG_CACHE_HOME") or (variable("HOME") or ".") .. "/.cache"
  return variable("HF_HOME") or caches .. "/huggingface"
end

---@return string
function settings.cache_folder()
  return variable("HF_HUB_CACHE") or home() .. "/hub"
end

---@return boolean
function settings.is_offline()
  return is_set("HF_HUB_OFFLINE")
end

---@return string
function settings.endpoint()
  return ((variable("HF_ENDPOINT") or "https://huggingface.co"):gsub("/+$", ""))
end

---@return integer
function settings.stall_seconds()
  local seconds = tonumber(variable("HF_HUB_DOWNLOAD_TIMEOUT") or "") or 0
  return seconds > 0 and math.min(math.ceil(seconds), MOST_STALL_SECONDS) or DEFAULT_STALL_SECONDS
end

---@param subject string
---@return string?
function settings.token(subject)
  if is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN") then
    return nil
  end
  local path = variable("HF_TOKEN_PATH") or home() .. "/token"
  local token = variable("HF_TOKEN") or (disk.is_file(path) and disk.read(subject, path)) or ""
  return token:match("^%s*(.*%S)")
end

return settings
