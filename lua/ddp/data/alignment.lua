--- Keeps the loaders of a prompt's ranks at one epoch.
---
--- Loaders send nothing, so a line that stops at different points can leave one rank an epoch ahead, with another order
--- of the samples. A loader is known across the ranks by the line that made it and its place in that line.
local alignment = {}

---@type table<table, string>
local names = setmetatable({}, { __mode = "k" })
local line, made_in_line = 0, 0

function alignment.begin_line()
  line, made_in_line = line + 1, 0
end

--- Outside a prompt it does nothing.
---@param loader ddp.data.Loader
---@param samples integer
function alignment.add(loader, samples)
  if line > 0 then
    made_in_line = made_in_line + 1
    names[loader] = ("%d.%d.%d"):format(line, made_in_line, samples)
  end
end

--- Where this rank's loaders stand.
---@return string
function alignment.positions()
  local rows = {}
  for loader, name in pairs(names) do
    rows[#rows + 1] = ("%s %d %d %d\n"):format(name, loader.epochs_done, loader.iterator and 1 or 0, loader.position)
  end
  return table.concat(rows)
end

--- A loader on which the ranks differ goes to the first epoch that none of them has begun.
---@param reports string[] the positions of every rank
function alignment.settle(reports)
  local first_seen, differs, begun = {}, {}, {}
  for name, state, done, is_running in table.concat(reports):gmatch("(%S+) ((%d+) (%d) %d+)\n") do
    first_seen[name] = first_seen[name] or state
    differs[name] = differs[name] or state ~= first_seen[name]
    begun[name] = math.max(begun[name] or 0, tonumber(done) + tonumber(is_running))
  end
  for loader, name in pairs(names) do
    if differs[name] then
      loader.epochs_done, loader.position, loader.iterator = begun[name], 0, nil
    end
  end
end

return alignment
