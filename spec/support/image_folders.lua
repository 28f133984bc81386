--- Temporary folders of images, made from the fixtures in spec/io/images.
local process = require("spec.support.process")
local utils = require("pl.utils")

local image_folders = {}

--- Calls `action` with a new folder. Each of `files` is the name of a fixture, or else the file's content.
function image_folders.with(files, action)
  local contents = {}
  for name, source in pairs(files) do
    contents[name] = source:find("^[%w_]+%.%a+$") and assert(utils.readfile("spec/io/images/" .. source, true))
      or source
  end
  return process.with_folder(contents, action)
end

--- `count` files in two classes, of two sizes unless one fixture is named.
function image_folders.numbered(count, fixture)
  local files = {}
  for number = 1, count do
    local name = ("%s/%02d.png"):format(number <= count / 2 and "a" or "b", number)
    files[name] = fixture or (number % 2 == 0 and "wide.png" or "tall.jpg")
  end
  return files
end

--- The batches of the next epoch, as lists.
function image_folders.epoch_of(loader)
  local batches = {}
  for images, labels in loader:batches() do
    batches[#batches + 1] = { images:tolist(), labels:tolist() }
  end
  return batches
end

return image_folders
