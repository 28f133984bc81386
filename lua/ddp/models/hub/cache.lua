--- Hugging Face's cache, shared with its Python library. For each model, refs/REVISION holds the name of a commit, and
--- snapshots/COMMIT holds files. A file is there whole or not at all, so reading takes no lock.
---
--- All files of one source come from one commit: the one that its ref names, or else that of its first download. A ref
--- is never moved, since the files of its commit may be in use.
local disk = require("ddp.models.disk")
local ffi = require("ffi")
local native = require("ddp.internal.native")
local settings = require("ddp.models.hub.settings")

local C = native.C

local COMMIT_DIGITS = 40

local cache = {}

---@param source ddp.models.Source
---@return string folder
---@return string lock
local function places(source)
  local root, name = settings.cache_folder(), "models--" .. source.model:gsub("/", "--")
  return root .. "/" .. name, ("%s/.locks/%s/ddp-lua.lock"):format(root, name)
end

---@param source ddp.models.Source
---@return string
local function ref_path(source)
  return places(source) .. "/refs/" .. source.revision
end

---@param source ddp.models.Source
---@param snapshot string
---@param name string
---@return string
local function file_path(source, snapshot, name)
  return ("%s/snapshots/%s/%s"):format(places(source), snapshot, name)
end

---@param source ddp.models.Source
---@param name string
---@return string? path
function cache.find(source, name)
  if not source.commit and disk.is_file(ref_path(source)) then
    source.commit = disk.read(source.subject, ref_path(source)):match("^%x+")
  end
  source.commit = source.commit or source.revision:match("^" .. ("%x"):rep(COMMIT_DIGITS) .. "$")
  local path = file_path(source, source.commit or source.revision, name)
  return disk.is_file(path) and path or nil
end

---@param source ddp.models.Source
---@param name string
---@param model_url string
---@return string? path
---@return string? problem
local function download(source, name, model_url)
  local folder = places(source)
  local problem = disk.make_folder(folder .. "/blobs")
  if problem then
    return nil, problem .. "; set HF_HOME to a folder that you can write to"
  end
  local fields = { model_url = model_url, revision = source.revision, commit = source.commit, file = name }
  fields.token, fields.folder, fields.stall_seconds = settings.token(source.subject), folder, settings.stall_seconds()
  ---@type any
  local result = ffi.new("const char *[1]")
  if C.ddp_hub_download(ffi.new("ddp_hub_request", fields), result) ~= C.DDP_OK then
    return nil, ffi.string(C.ddp_last_error())
  end
  local snapshot = ffi.string(result[0])
  if not fields.commit and snapshot ~= source.revision then
    source.commit, problem = snapshot, disk.write(ref_path(source), snapshot)
  end
  return not problem and file_path(source, snapshot, name) or nil, problem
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
  elseif settings.is_offline() then
    return nil, ("%s of %s is not in %s, and HF_HUB_OFFLINE forbids a download"):format(name, source.model, folder)
  end
  local model_url = settings.endpoint() .. "/" .. source.model
  local fetched, problem = disk.with_lock(lock, function()
    local found = cache.find(source, name)
    if found then
      return found
    end
    return download(source, name, model_url)
  end)
  local url = ("%s/resolve/%s/%s"):format(model_url, source.commit or source.revision, name)
  return fetched, problem and ("cannot download %s: %s"):format(url, problem)
end

return cache
