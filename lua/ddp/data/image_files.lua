--- Finds the classes and images under a folder, in torchvision's order.
local errors = require("ddp.internal.errors")
local ffi = require("ffi")
local native = require("ddp.internal.native")
local strings = require("ddp.internal.strings")

---@param words string
---@return table<string, boolean>
local function set_of(words)
  local set = {}
  for word in words:gmatch("[^,]+") do
    set[word] = true
  end
  return set
end

local READABLE = set_of("jpg,jpeg,jpe,jfif,png,webp")
local OTHER_IMAGES = set_of("avif,bmp,gif,heic,heif,jp2,jxl,pbm,pgm,pnm,ppm,tga,tif,tiff")
local SYSTEM_FOLDERS = set_of("__MACOSX,__pycache__,@eaDir,lost+found,$RECYCLE.BIN,System Volume Information")

---@param name string
---@return string?
local function ending_of(name)
  return name:lower():match("%.([^.]*)$")
end

---@param names ffi.cdata* a ddp_strings, which it releases
---@return string[]
local function visible(names)
  local kept = {}
  for _, name in ipairs(strings.take(names)) do
    kept[#kept + 1] = name:sub(1, 1) ~= "." and not SYSTEM_FOLDERS[name] and name or nil
  end
  return kept
end

--- What is not hidden in a folder, in byte order, which is how LuaJIT compares strings in any locale.
---@param path string
---@return { path: string, folders: string[], files: string[], identity: string }
local function list(path)
  ---@type any
  local found = ffi.new("ddp_folder_listing")
  native.check(native.C.ddp_folder_list(path, "ImageFolder", found))
  local listing = { path = path, folders = visible(found.folders), files = visible(found.files) }
  listing.identity = ("%s:%s"):format(found.device, found.inode)
  for _, name in ipairs(visible(found.broken_links)) do
    -- One without an ending may stand for a folder on a disk that is not mounted.
    if READABLE[ending_of(name) or "png"] then
      errors.raise("ImageFolder: %s/%s is a link to nothing that can be reached; mend or remove it", path, name)
    end
    table.insert(listing.files, name)
  end
  table.sort(listing.folders)
  table.sort(listing.files)
  return listing
end

--- A folder and all below it, sorted by path. Each counts once, so links cannot loop.
---@param path string
---@param root_identity string
---@return table[]
local function list_recursively(path, root_identity)
  local listings, seen, paths = {}, { [root_identity] = true }, { path }
  for _, next_path in ipairs(paths) do
    local listing = list(next_path)
    if not seen[listing.identity] then
      seen[listing.identity], listings[#listings + 1] = true, listing
      for _, name in ipairs(listing.folders) do
        paths[#paths + 1] = next_path .. "/" .. name
      end
    end
  end
  table.sort(listings, function(first, second)
    return first.path < second.path
  end)
  return listings
end

---@param root string with no slash at its end
---@param options { allow_empty: boolean, skip_unsupported: boolean }
---@return string[] classes
---@return { [1]: string, [2]: integer }[] samples
return function(root, options)
  local top = list(root)
  if #top.folders == 0 then
    errors.raise("ImageFolder: %s has no classes; it needs a folder for each, as in %s/cat/1.jpg", root, root)
  end
  local samples, unsupported, empty = {}, {}, {}
  for label, class in ipairs(top.folders) do
    local before = #samples
    for _, listing in ipairs(list_recursively(root .. "/" .. class, top.identity)) do
      for _, name in ipairs(listing.files) do
        local ending = ending_of(name)
        if READABLE[ending] then
          samples[#samples + 1] = { listing.path .. "/" .. name, label }
        elseif OTHER_IMAGES[ending] then
          unsupported[#unsupported + 1] = listing.path .. "/" .. name
        end
      end
    end
    empty[#empty + 1] = #samples == before and class or nil
  end
  if #unsupported > 0 and not options.skip_unsupported then
    local message = "ImageFolder: only JPEG, PNG and WebP can be read, not %s%s; convert such files, or leave them out "
      .. "with skip_unsupported = true"
    errors.raise(message, unsupported[1], #unsupported > 1 and (" and %d more"):format(#unsupported - 1) or "")
  end
  if #samples == 0 then
    errors.raise("ImageFolder: no folder in %s holds an image that ends in .jpg, .jpeg, .png or .webp", root)
  elseif #empty > 0 and not options.allow_empty then
    local message =
      "ImageFolder: %s/%s holds no image that can be read%s; remove it, or keep its label with allow_empty = true"
    errors.raise(message, root, empty[1], #empty > 1 and (", like %d more"):format(#empty - 1) or "")
  end
  return top.folders, samples
end
