local checks = require("ddp.internal.checks")
local keywords = require("ddp.internal.keywords")

--- The `from_pretrained` of Embedding and EmbeddingBag.
---@param default ddp.nn.Module the class to make, unless the arguments start with one
---@param names string[]
---@param ... any
---@return any
return function(default, names, ...)
  local has_class = type((...)) == "table" and (...).class_name ~= nil
  local check = checks("from_pretrained")
  local given = keywords("from_pretrained", names, select(has_class and 2 or 1, ...))
  local shape = check:tensor("embeddings", given.embeddings).shape
  check:that("the shape of embeddings", shape, #shape == 2, "{rows, columns}")
  local is_frozen = check:boolean("freeze", given.freeze, true)
  given._weight, given.embeddings, given.freeze = given.embeddings, nil, nil
  local layer = (has_class and (...) or default)(shape[1], shape[2], given)
  layer.weight:requires_grad_(not is_frozen)
  return layer
end
