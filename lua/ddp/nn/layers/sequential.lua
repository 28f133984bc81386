local ModuleList = require("ddp.nn.layers.module_list")
local class = require("ddp.nn.class")
local errors = require("ddp.internal.errors")
local registry = require("ddp.nn.registry")

--- Sequential(modules...): a ModuleList that passes each child's first result to the next. Children that are
--- assigned by name run after the numbered ones, in the order of assignment.
---@class ddp.nn.Sequential: ddp.nn.ModuleList
local Sequential = class.new("Sequential", ModuleList)

---@param x any
---@return any
function Sequential:forward(x)
  local record = self[registry.RECORD]
  local children = record.module
  for position = 1, math.max(#children, record.last_position) do
    local child = rawget(children, position)
    if child then
      x = child(x)
    elseif position <= table.maxn(children) then
      errors.raise("%s: child %d is nil; use pop to remove a child, or nn.Identity()", self.class_name, position)
    end
  end
  for _, name in ipairs(record.order) do
    if record.kinds[name] == "module" then
      x = self[name](x)
    end
  end
  return x
end

return Sequential
