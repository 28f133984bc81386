--- Keeps the coming batches of an ImageFolder's loaders under way.
---
--- A batch that was started early is used only if it is exactly the one that is asked for, so reading ahead never
--- changes a result. Loops that were broken out of are forgotten once newer ones need their place.
local image_batch = require("ddp.data.image_batch")

local MAX_PASSES = 4
local LEAST_BATCHES_AHEAD = 2

---@alias ddp.data.StartedImages { request: ddp.data.ImageRequest, batch: ffi.cdata* }

---@class ddp.data.ReadAhead
---@field transform any
---@field workers integer
---@field queues { pass: ddp.data.Pass, [integer]: ddp.data.StartedImages }[] newest first
local ReadAhead = {}
ReadAhead.__index = ReadAhead

---@param queue table
local function clear(queue)
  while #queue > 0 do
    image_batch.release(table.remove(queue).batch)
  end
end

---@param first ddp.data.ImageRequest
---@param second ddp.data.ImageRequest
---@return boolean
local function is_same(first, second)
  for position = 1, math.max(#first.paths, #second.paths) do
    if first.paths[position] ~= second.paths[position] or first.indices[position] ~= second.indices[position] then
      return false
    end
  end
  return true
end

---@private
---@param pass ddp.data.Pass
---@return table
function ReadAhead:queue_of(pass)
  local queues, found = self.queues, nil
  for position = #queues, 1, -1 do
    if queues[position].pass == pass or #queues[position] == 0 then
      local queue = table.remove(queues, position)
      found = queue.pass == pass and queue or found
    end
  end
  table.insert(queues, 1, found or { pass = pass })
  if #queues > MAX_PASSES then
    clear(table.remove(queues))
  end
  return queues[1]
end

--- Returns the started batch for `request`, and starts those that follow it in `pass`.
---@param request ddp.data.ImageRequest of at least one image
---@param pass ddp.data.Pass?
---@param request_for fun(indices: ddp.Tensor): ddp.data.ImageRequest
---@return ffi.cdata*
function ReadAhead:take(request, pass, request_for)
  local queue = pass and self:queue_of(pass) or {}
  if #queue > 0 and not is_same(queue[1].request, request) then
    clear(queue)
  end
  local batch = #queue > 0 and table.remove(queue, 1).batch or image_batch.start(self.transform, request, self.workers)
  if not pass or self.workers == 0 then
    return batch
  end
  for ahead = #queue + 1, math.max(LEAST_BATCHES_AHEAD, math.ceil(2 * self.workers / #request.paths)) do
    local indices = pass.coming(ahead)
    if not indices or indices:numel() == 0 then
      break
    end
    local coming = request_for(indices)
    queue[ahead] = { request = coming, batch = image_batch.start(self.transform, coming, self.workers) }
  end
  return batch
end

---@param transform any
---@param workers integer
---@return ddp.data.ReadAhead
return function(transform, workers)
  return setmetatable({ transform = transform, workers = workers, queues = {} }, ReadAhead)
end
