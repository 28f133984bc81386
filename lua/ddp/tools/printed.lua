--- Results that the function which made them has already printed, so that the prompt does not show them again.
local printed = {}

local marked = setmetatable({}, { __mode = "k" })

---@param value table
function printed.mark(value)
  marked[value] = true
end

---@param value any
---@return boolean
function printed.is_marked(value)
  return type(value) == "table" and marked[value] == true
end

function printed.forget()
  for value in pairs(marked) do
    marked[value] = nil
  end
end

return printed
