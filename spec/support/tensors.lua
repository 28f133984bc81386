--- Assertions on numbers and on errors. They need no busted, so child ranks can use them too.
local tensors = { device = require("spec.support").device }

local DEFAULT_TOLERANCE = 1e-5

local function is_tensor(value)
  return type(value) == "cdata" and require("ddp").is_tensor(value)
end

local function shape_text(tensor)
  return "{" .. table.concat(tensor.shape, ", ") .. "}"
end

local function numbers_agree(actual, expected, tolerance)
  if expected ~= expected then
    return actual ~= actual
  elseif math.abs(expected) == math.huge then
    return actual == expected
  end
  return math.abs(actual - expected) <= tolerance * math.max(1, math.abs(expected))
end

--- Returns the first difference in words, or nil.
local function difference(actual, expected, tolerance, place)
  if is_tensor(actual) and is_tensor(expected) and shape_text(actual) ~= shape_text(expected) then
    return ("%s has shape %s, expected %s"):format(place, shape_text(actual), shape_text(expected))
  end
  if is_tensor(actual) then
    actual = actual:tolist()
  end
  if is_tensor(expected) then
    expected = expected:tolist()
  end
  if type(actual) == "number" and type(expected) == "number" then
    if not numbers_agree(actual, expected, tolerance) then
      return ("%s is %.17g, expected %.17g within %g"):format(place, actual, expected, tolerance)
    end
  elseif type(actual) == "table" and type(expected) == "table" then
    if #actual ~= #expected then
      return ("%s has %d elements, expected %d"):format(place, #actual, #expected)
    end
    for key in pairs(actual) do
      if type(expected[key]) == "nil" then
        return ("%s[%s] was not expected"):format(place, key)
      end
    end
    for key, value in pairs(expected) do
      local found = difference(actual[key], value, tolerance, ("%s[%s]"):format(place, key))
      if found then
        return found
      end
    end
  elseif type(expected) == "nil" or not rawequal(actual, expected) then
    return ("%s is %s, expected %s"):format(place, tostring(actual), tostring(expected))
  end
  return nil
end

--- Compares tensors, nested tables or numbers, in any mix. The tolerance (default 1e-5) is absolute up to 1 and
--- relative beyond. Shapes must agree; NaN equals only NaN.
function tensors.assert_close(actual, expected, tolerance)
  local found = difference(actual, expected, tolerance or DEFAULT_TOLERANCE, "the value")
  if found then
    error(found, 2)
  end
end

--- Asserts that `action` raises a message that holds each of the plain texts, and that starts with a line of
--- `action` itself. A tail call (`return f()`) drops that line from the stack, so do not end `action` with one.
--- Returns the message.
function tensors.assert_raises(action, ...)
  local succeeded, message = pcall(action)
  if succeeded then
    error("expected an error, but none was raised", 2)
  end
  message = tostring(message)
  local source = debug.getinfo(action, "S")
  local file, line = message:match("^(.-):(%d+): ")
  if file ~= source.short_src or tonumber(line) < source.linedefined or tonumber(line) > source.lastlinedefined then
    local expected = ("%s:%d-%d"):format(source.short_src, source.linedefined, source.lastlinedefined)
    error(("expected an error at the caller's line (%s), got: %s"):format(expected, message), 2)
  end
  for _, text in ipairs({ ... }) do
    if not message:find(text, 1, true) then
      error(("expected %q in the error: %s"):format(text, message), 2)
    end
  end
  return message
end

return tensors
