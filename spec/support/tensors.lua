--- Assertions on numbers and on errors. They need no busted, so child ranks can use them too.
local tensors = { device = require("spec.support").device }

local DEFAULT_TOLERANCE = 1e-5

local function is_tensor(value)
  return type(value) == "cdata" and require("ddp").is_tensor(value)
end

local function shape_text(tensor)
  return "{" .. table.concat(tensor.shape, ", ") .. "}"
end

--- The finite magnitudes other than zero in nested lists of numbers; nil if `value` holds anything else.
local function magnitudes(value, found)
  if type(value) == "number" then
    found[#found + 1] = value ~= 0 and math.abs(value) < math.huge and math.abs(value) or nil
    return found
  elseif type(value) ~= "table" then
    return nil
  end
  for key, item in pairs(value) do
    if type(key) ~= "number" or not magnitudes(item, found) then
      return nil
    end
  end
  return found
end

--- What each element of an expected tensor may be off by, however small it is itself. Sums cancel, so some elements
--- are small by chance and carry the rounding of the others. The median keeps one huge element from excusing the rest.
local function least_allowance(sizes, limits)
  if limits.tolerance == 0 and limits.zero == 0 then
    return 0
  end
  table.sort(sizes)
  if (sizes[#sizes] or 0) <= limits.zero then
    return limits.zero
  end
  return limits.tolerance * sizes[math.ceil(#sizes / 2)]
end

local function numbers_agree(actual, expected, allowance)
  if expected ~= expected then
    return actual ~= actual
  end
  return actual == expected or math.abs(expected) < math.huge and math.abs(actual - expected) <= allowance
end

--- Returns the first difference, as its place and in words, or nil. `least` is known once inside a tensor.
local function difference(actual, expected, limits, least)
  if is_tensor(actual) and is_tensor(expected) and shape_text(actual) ~= shape_text(expected) then
    return "", ("has shape %s, expected %s"):format(shape_text(actual), shape_text(expected))
  end
  local is_list_of_tensors = type(actual) == "table" and is_tensor(actual[1]) and not is_tensor(expected)
  if is_tensor(actual) then
    actual = actual:tolist()
  end
  if is_tensor(expected) then
    expected = expected:tolist()
  end
  local sizes = not least and not is_list_of_tensors and magnitudes(expected, {})
  least = sizes and least_allowance(sizes, limits) or least
  if type(actual) == "number" and type(expected) == "number" then
    local allowance = math.max(least, limits.tolerance * math.abs(expected))
    if not numbers_agree(actual, expected, allowance) then
      return "", ("is %.17g, expected %.17g within %g"):format(actual, expected, allowance)
    end
  elseif type(actual) == "table" and type(expected) == "table" then
    if #actual ~= #expected then
      return "", ("has %d elements, expected %d"):format(#actual, #expected)
    end
    for key in pairs(actual) do
      if type(expected[key]) == "nil" then
        return ("[%s]"):format(key), "was not expected"
      end
    end
    for key, value in pairs(expected) do
      local place, problem = difference(actual[key], value, limits, least)
      if place then
        return ("[%s]%s"):format(key, place), problem
      end
    end
  elseif type(expected) == "nil" or not rawequal(actual, expected) then
    return "", ("is %s, expected %s"):format(tostring(actual), tostring(expected))
  end
  return nil
end

--- Compares tensors, numbers and tables of them, in any mix; nested lists of numbers count as one tensor.
--- An element may be off by `tolerance` (1e-5) times its own magnitude or its tensor's median one, whichever is larger.
--- So a tensor of zeros must be met exactly. Where one is zero only up to rounding, `{ zero = 1e-12 }` is the absolute
--- tolerance of the expected tensors that lie wholly within it. Shapes must agree; NaN equals only NaN.
function tensors.assert_close(actual, expected, tolerance, options)
  local limits = { tolerance = tolerance or DEFAULT_TOLERANCE, zero = options and options.zero or 0 }
  local place, problem = difference(actual, expected, limits)
  if place then
    error(("the value%s %s"):format(place, problem), 2)
  end
end

--- For sums in few bits: no element of a tensor is off by more than `tolerance` times the largest expected one.
function tensors.assert_close_to_largest(actual, expected, tolerance)
  if shape_text(actual) ~= shape_text(expected) then
    error(("the value has shape %s, expected %s"):format(shape_text(actual), shape_text(expected)), 2)
  end
  local off, largest = (actual:double() - expected:double()):abs():amax():item(), expected:abs():amax():item()
  if off ~= off or off > (tolerance or DEFAULT_TOLERANCE) * largest then
    error(("the value is off by %g, where the largest expected element is %g"):format(off, largest), 2)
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
