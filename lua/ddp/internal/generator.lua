--- The class of ddp.Generator, for the code that must recognise one. ddp.tensor.generator fills in its methods.
local generator = { class = {} }

---@param value any
---@return boolean
function generator.is_generator(value)
  return debug.getmetatable(value) == generator.class
end

--- Checks a function's optional `generator`.
---@param check ddp.Checks
---@param value any
---@return ddp.Generator?
function generator.checked(check, value)
  return check:that("generator", value, value == nil or generator.is_generator(value), "a ddp.Generator")
end

return generator
