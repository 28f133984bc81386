--- Remembers the entries of some tables, to put them back later. Metamethods are bypassed.
---@class ddp.TableSnapshot
---@field copies table<table, table> by table, its entries as they were
local TableSnapshot = {}
TableSnapshot.__index = TableSnapshot

---@return ddp.TableSnapshot
function TableSnapshot.new()
  return setmetatable({ copies = {} }, TableSnapshot)
end

--- Gives `target` exactly the entries of `source`.
---@param target table
---@param source table
function TableSnapshot.overwrite(target, source)
  for key in next, target do
    if rawequal(rawget(source, key), nil) then
      rawset(target, key, nil)
    end
  end
  for key, value in next, source do
    rawset(target, key, value)
  end
end

--- Remembers each table, unless it already does.
---@param ... table
function TableSnapshot:add(...)
  for _, source in ipairs({ ... }) do
    if not self.copies[source] then
      self.copies[source] = {}
      TableSnapshot.overwrite(self.copies[source], source)
    end
  end
end

function TableSnapshot:restore()
  for target, copy in next, self.copies do
    TableSnapshot.overwrite(target, copy)
  end
end

return TableSnapshot
