local Module = require("ddp.nn.module")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local printing = require("ddp.nn.printing")

--- Unflatten(dim, unflattened_size): splits a dimension into several. One of their sizes may be -1, for the rest.
---@class ddp.nn.Unflatten: ddp.nn.Module
local Unflatten = Module:extend("Unflatten")

---@param ... any
function Unflatten:init(...)
  local check = checks(self.class_name)
  local dim, sizes = arguments.parse(self.class_name, { "dim", "unflattened_size" }, ...)
  self.dim = check:dimension("dim", dim)
  check:that("unflattened_size", sizes, type(sizes) == "table" and #sizes > 0, "a list of sizes")
  self.unflattened_size = check:integers("unflattened_size", sizes, #sizes, -1)
  local _, inferred = table.concat(sizes, " "):gsub("%-1", "")
  check:that("unflattened_size", sizes, inferred <= 1, "a list with at most one -1")
end

---@param x ddp.Tensor
---@return ddp.Tensor
function Unflatten:forward(x)
  local check, sizes = checks(self.class_name), self.unflattened_size
  local ndim = check:tensor("the input", x):dim()
  check:that("dim", self.dim, math.abs(self.dim) <= ndim, ("one of the input's %d dimensions"):format(ndim))
  local dim, known, shape = self.dim % (ndim + 1), 1, { unpack(x.shape) }
  for _, size in ipairs(sizes) do
    known = known * math.abs(size)
  end
  local whole = table.remove(shape, dim)
  for position, size in ipairs(sizes) do
    table.insert(shape, dim + position - 1, size < 0 and known > 0 and math.floor(whole / known) or size)
  end
  local fits = known == whole or (table.concat(sizes, " "):find("-1", 1, true) and whole % known == 0)
  check:that("unflattened_size", sizes, fits, ("sizes whose product is %d, that of dimension %d"):format(whole, dim))
  return x:reshape(shape)
end

---@return string
function Unflatten:extra_repr()
  return printing.settings(self, "dim", "unflattened_size")
end

return Unflatten
