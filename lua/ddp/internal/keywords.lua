local arguments = require("ddp.internal.arguments")

--- As arguments.parse, for a function with many arguments: returns them in a table by name.
---@param subject string
---@param names string[]
---@param ... any
---@return table<string, any>
return function(subject, names, ...)
  local values, by_name = { arguments.parse(subject, names, ...) }, {}
  for position, name in ipairs(names) do
    by_name[name] = values[position]
  end
  return by_name
end
