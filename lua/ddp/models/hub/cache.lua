--- Hugging Face's cache, shared with its Python library. For each model, refs/REVISION holds the name of a commit, and
--- snapshots/COMMIT holds files. A file is there whole or not at all, so reading takes no lock.
local curl = require("ddp.models.hub.curl")
local disk = require("ddp.models.disk")

local cache = {}

local TRUTHS = { ["1"] = true, on = true, yes = true, ["true"] = true }

---@param name string
---@return string?
local function setting(name)
  local value = os.getenv(name) or ""
  if value:find("^~/") then
    return (os.getenv("HOME") or "~") .. value:sub(2)
  end
  return value ~= "" and value or nil
end

---@return string
local function home()
  return setting("HF_HOME") or (setting("XDG_CACHE_HOME") or (setting("HOME") or ".") .. "/.cache") .. "/huggingface"
end

---@param source ddp.models.Source
---@return string folder
---@return string lock
local function places(source)
  local root, name = setting("HF_HUB_CACHE") or home() .. "/hub", "models--" .. source.model:gsub("/", "--")
  return root .. "/" .. name, ("%s/.locks/%s/ddp-lua.lock"):format(root, name)
end

---@param source ddp.models.Source
---@param name string
---@return string? path
function cache.find(source, name)
  local folder = places(source)
  local reference = folder .. "/refs/" .. source.revision
  local commit = disk.is_file(reference) and disk.read(source.subject, reference):match("^%x+")
  for _, snapshot in ipairs({ source.revision, commit or nil }) do
    local path = ("%s/snapshots/%s/%s"):format(folder, snapshot, name)
    if disk.is_file(path) then
      return path
    end
  end
  return nil
end

---@param source ddp.models.Source
---@param name string
---@param url string
---@param is_locked boolean
---@return string? path
---@return string? problem
local function download(source, name, url, is_locked)
  local folder = places(source)
  local problem = disk.make_folder(folder .. "/blobs")
  if problem then
    return nil, problem .. "; set HF_HOME to a folder that you can write to"
  end
  local temporary = disk.temporary(folder .. "/blobs/ddp-lua", is_locked)
  local commit
  problem, commit = curl.fetch(url, temporary, setting("HF_TOKEN_PATH") or home() .. "/token")
  local path = ("%s/snapshots/%s/%s"):format(folder, commit or source.revision, name)
  problem = problem or disk.publish(temporary, path)
  if not problem and commit and commit ~= source.revision then
    problem = disk.write(folder .. "/refs/" .. source.revision, commit)
  end
  return not problem and path or nil, problem
end

--- Finds a file, or else downloads it. Of several processes that lack it, one downloads and the others wait.
---@param source ddp.models.Source
---@param name string
---@return string? path
---@return string? problem
function cache.fetch(source, name)
  local path, folder, lock = cache.find(source, name), places(source)
  if path then
    return path
  elseif TRUTHS[(setting("HF_HUB_OFFLINE") or ""):lower()] then
    return nil, ("%s of %s is not in %s, and HF_HUB_OFFLINE forbids a download"):format(name, source.model, folder)
  end
  local endpoint = (setting("HF_ENDPOINT") or "https://huggingface.co"):gsub("/+$", "")
  local url = ("%s/%s/resolve/%s/%s"):format(endpoint, source.model, source.revision, name)
  local fetched, problem = disk.with_lock(lock, function(is_locked)
    local found = cache.find(source, name)
    if found then
      return found
    end
    return download(source, name, url, is_locked)
  end)
  return fetched, problem and ("cannot download %s: %s"):format(url, problem)
end

return cache
