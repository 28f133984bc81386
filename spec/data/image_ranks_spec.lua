local folders = require("spec.support.image_folders")
local ranks = require("spec.support.ranks")

local function on_ranks(ddp, check, folder)
  local data, dist = ddp.data, ddp.dist
  local options = { random_resized_crop = 4, random_horizontal_flip = true, workers = dist.rank() }
  local function loader_of(name, batch_size)
    local images = data.ImageFolder(folder .. "/" .. name, options)
    return data.Loader(images, {
      batch_size = batch_size,
      global_batch_size = not batch_size and 5 or nil,
      shuffle = true,
      device = dist.device(),
    })
  end

  -- The last global batch has one sample, so two shares are empty.
  local shared, alone = loader_of("whole"), loader_of("whole")
  for _ = 1, 2 do
    local expected = dist.solo(require("spec.support.image_folders").epoch_of, alone)
    for images, labels in shared:batches() do
      check.assert_close({ dist.cat(images), dist.cat(labels) }, table.remove(expected, 1), 0)
    end
    assert(#expected == 0)
  end

  local model = ddp.nn.DDP(ddp.nn.Linear(4, 1):to(dist.device()))
  local optimizer = ddp.optim.SGD(model:parameters(), { lr = 0.1 })
  local function train(loader)
    for images in loader:batches() do
      model(images):sum():backward()
      optimizer:step()
    end
  end
  -- A copy under another root is the same data, and one rank may look at other data alone.
  if dist.rank() == 0 then
    loader_of("renamed", 2):batches()()
  end
  train(loader_of(check.pick("whole", "copy", "whole")))

  local before = model.weight:clone()
  local succeeded, message = pcall(train, loader_of(check.pick("whole", "copy", "renamed")))
  assert(not succeeded and message:find("Give every host the same files", 1, true), message)
  assert(message:find("rank 2  11 images of 2 classes in " .. folder .. "/renamed", 1, true), message)
  check.assert_close(model.weight, before, 0)
end

describe("ImageFolder on ranks", function()
  it("gives the pixels of one process, and stops ranks that list different files", function()
    local files = {}
    for name, fixture in pairs(folders.numbered(11)) do
      files["whole/" .. name], files["copy/" .. name] = fixture, fixture
      files["renamed/" .. name:gsub("11", "12")] = fixture
    end
    folders.with(files, function(folder)
      ranks.run(3, on_ranks, { values = { folder } })
    end)
  end)
end)
