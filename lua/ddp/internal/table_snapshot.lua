--- Remembers the entries of some tables, to put them back later. Metamethods are bypassed.
---@class ddp.Snapshot
---@field copies table<table, table> by table, its entries as they were
local Snapshot = {}
Snapshot.__index = Snapshot

---@return ddp.Snapshot
function Snapshot.new()
  return setmetatable({ copies = {} }, Snapshot)
end

--- Gives `target` exactly the entries of `source`.
---@param target table
---@param source table
function Snapshot.overwrite(target, source)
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
function Snapshot:add(...)
  for _, source in ipairs({ ... }) do
    if not self.copies[source] then
      self.copies[source] = {}
      Snapshot.overwrite(self.copies[source], source)
    end
  end
end

function Snapshot:restore()
  for target, copy in pairs(self.copies) do
    Snapshot.overwrite(target, copy)
  end
end

return Snapshot
