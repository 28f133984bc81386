--- The names of the dtypes, and their ranges.
local checks = require("ddp.internal.checks")

local dtypes = {}

--- The dtype that each of PyTorch's names stands for.
dtypes.NAMES = {
  bfloat16 = "bfloat16",
  bool = "bool",
  double = "float64",
  float = "float32",
  float16 = "float16",
  float32 = "float32",
  float64 = "float64",
  half = "float16",
  int = "int32",
  int32 = "int32",
  int64 = "int64",
  long = "int64",
  uint8 = "uint8",
}

local FLOATS = {
  float32 = { bits = 32, fraction_bits = 23, resolution = 1e-6 },
  float64 = { bits = 64, fraction_bits = 52, resolution = 1e-15 },
  bfloat16 = { bits = 16, fraction_bits = 7, resolution = 1e-2 },
  float16 = { bits = 16, fraction_bits = 10, resolution = 1e-3 },
}

-- No Lua number is 2^63 - 1, and 2^63 would overflow, so int64 ends at the last one below it.
local INTEGERS = {
  int64 = { bits = 64, min = -2 ^ 63, max = 2 ^ 63 - 1024 },
  int32 = { bits = 32, min = -2 ^ 31, max = 2 ^ 31 - 1 },
  uint8 = { bits = 8, min = 0, max = 255 },
}

--- The dtype of tensors that are made from numbers without one: always "float32".
---@return string
function dtypes.get_default()
  return "float32"
end

--- The limits of a floating-point dtype: `bits`, `eps`, `max`, `min`, `tiny` or `smallest_normal`, and `resolution`.
---@param dtype string? float32 by default
---@return table<string, any>
function dtypes.finfo(dtype)
  dtype = checks("finfo"):choice("dtype", dtype, { "float32", "float64", "bfloat16", "float16" }, "float32")
  local format = FLOATS[dtype]
  local eps, largest_exponent = 2 ^ -format.fraction_bits, 2 ^ (format.bits - format.fraction_bits - 2) - 1
  local max, tiny = (2 - eps) * 2 ^ largest_exponent, 2 ^ (1 - largest_exponent)
  return {
    dtype = dtype,
    bits = format.bits,
    eps = eps,
    max = max,
    min = -max,
    tiny = tiny,
    smallest_normal = tiny,
    resolution = format.resolution,
  }
end

--- The limits of an integer dtype: `bits`, `max` and `min`. The `max` of int64 is the largest Lua number that fits.
---@param dtype string
---@return table<string, any>
function dtypes.iinfo(dtype)
  local format = INTEGERS[checks("iinfo"):choice("dtype", dtype, { "int64", "int32", "uint8" })]
  return { dtype = dtype, bits = format.bits, min = format.min, max = format.max }
end

return dtypes
