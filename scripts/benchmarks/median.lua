--- The middle one of some numbers, which it sorts.
---@param values number[]
---@return number
return function(values)
  table.sort(values)
  local middle = (#values + 1) / 2
  return (values[math.floor(middle)] + values[math.ceil(middle)]) / 2
end
