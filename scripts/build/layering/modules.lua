--- The rules that C and Lua share: the order of layers, no cycles, and small folders.

---@alias layering.Report fun(file: string, line: integer?, rule: string, message: string)
---@alias layering.Order (string|string[])[] from lowest to highest; names in one list do not use each other

---@class layering.Use
---@field from string a module
---@field to string another
---@field file string
---@field line integer

local modules = {}

local MOST_MODULES = 32
local UNLIMITED_FOLDERS = { ["lua/ddp/nn/layers"] = true }

---@param order layering.Order
---@return table<string, integer> # by layer
function modules.heights(order)
  local heights = {}
  for height, peers in ipairs(order) do
    for _, layer in ipairs(type(peers) == "table" and peers or { peers }) do
      heights[layer] = height
    end
  end
  return heights
end

---@param heights table<string, integer>
---@param from string? a layer
---@param to string? another
---@return string? # why the first may not use the second
function modules.order_violation(heights, from, to)
  if from == to or not heights[from] or not heights[to] or heights[to] < heights[from] then
    return nil
  end
  return (heights[to] == heights[from] and "%s and %s may not use each other" or "%s is below %s"):format(from, to)
end

---@param uses_by_module table<string, layering.Use[]>
---@param start string
---@return layering.Use[]? # the shortest way back to the start
local function shortest_cycle(uses_by_module, start)
  local queue, reached_by = { start }, {}
  for _, module in ipairs(queue) do
    for _, use in ipairs(uses_by_module[module] or {}) do
      if use.to == start then
        local cycle = { use }
        while cycle[1].from ~= start do
          table.insert(cycle, 1, reached_by[cycle[1].from])
        end
        return cycle
      elseif not reached_by[use.to] then
        reached_by[use.to], queue[#queue + 1] = use, use.to
      end
    end
  end
  return nil
end

--- Reports enough cycles that every module which lies on one is named.
---@param uses layering.Use[]
---@param report layering.Report
function modules.check_cycles(uses, report)
  local uses_by_module, users = {}, {}
  for _, use in ipairs(uses) do
    if not uses_by_module[use.from] then
      uses_by_module[use.from], users[#users + 1] = {}, use.from
    end
    if use.to ~= use.from then
      table.insert(uses_by_module[use.from], use)
    end
  end
  local is_named = {}
  for _, module in ipairs(users) do
    local cycle = not is_named[module] and shortest_cycle(uses_by_module, module)
    if cycle then
      local steps = { module }
      for _, use in ipairs(cycle) do
        is_named[use.from], steps[#steps + 1] = true, ("%s (%s:%d)"):format(use.to, use.file, use.line)
      end
      report(cycle[1].file, cycle[1].line, "cycle", table.concat(steps, " -> "))
    end
  end
end

--- Files that differ only in their extension are one module.
---@param files layering.Source[]
---@param report layering.Report
function modules.check_folder_sizes(files, report)
  local counts, is_counted, folders = {}, {}, {}
  for _, file in ipairs(files) do
    local module, folder = file.path:match("^((.*)/.*)%.")
    if not counts[folder] then
      counts[folder], folders[#folders + 1] = 0, folder
    end
    if not is_counted[module] then
      is_counted[module], counts[folder] = true, counts[folder] + 1
    end
  end
  for _, folder in ipairs(folders) do
    if counts[folder] > MOST_MODULES and not UNLIMITED_FOLDERS[folder] then
      report(folder, nil, "folder-size", ("holds %d modules, and the limit is %d"):format(counts[folder], MOST_MODULES))
    end
  end
end

return modules
