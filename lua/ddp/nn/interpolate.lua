--- Resizing images and sequences.
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")

local check = checks("interpolate")

local NAMES = { "input", "size", "scale_factor", "mode", "align_corners", "recompute_scale_factor", "antialias" }
local MODE_NAMES = { "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area" }

--- How each mode resizes one dimension, and how many it takes where that is fixed.
---@type table<string, { kernel: string?, dims: integer? }>
local MODES = {
  nearest = { kernel = "nearest" },
  ["nearest-exact"] = { kernel = "nearest_exact" },
  linear = { kernel = "linear", dims = 1 },
  bilinear = { kernel = "linear", dims = 2 },
  trilinear = { kernel = "linear", dims = 3 },
  bicubic = { kernel = "cubic", dims = 2 },
  area = {},
}

--- The size of each resized dimension, and how many inputs apart its outputs lie.
---@param given table<string, any>
---@param shape integer[]
---@return integer[] sizes
---@return number[] spacings
local function output_grid(given, shape)
  local dims, factors = #shape - 2, given.scale_factor
  if (given.size == nil) == (factors == nil) then
    errors.raise("interpolate: give either size or scale_factor")
  end
  local recomputes = check:boolean("recompute_scale_factor", given.recompute_scale_factor, false)
  local sizes, spacings = given.size ~= nil and check:integers("size", given.size, dims, 1) or {}, {}
  local is_list = type(factors) == "table"
  check:that("scale_factor", factors, not is_list or #factors == dims, ("a number, or a list of %d"):format(dims))
  for dim = 1, dims do
    local size, factor = shape[dim + 2], is_list and factors[dim] or factors
    if factors ~= nil then
      sizes[dim] = math.floor(size * check:number("scale_factor", factor, 0, 2 ^ 31))
      if sizes[dim] < 1 then
        errors.raise("interpolate: scale_factor %g leaves nothing of a dimension of size %d", factor, size)
      end
    end
    spacings[dim] = (factors == nil or recomputes) and size / sizes[dim] or 1 / factor
  end
  return sizes, spacings
end

--- interpolate(input, size?, scale_factor?, mode = "nearest", align_corners?, recompute_scale_factor?,
--- antialias = false): resizes (N, C, ...). `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear",
--- "bicubic" or "area".
---@param ... any
---@return ddp.Tensor
return function(...)
  local given = keywords("interpolate", NAMES, ...)
  local input, name = check:tensor("input", given.input), check:choice("mode", given.mode, MODE_NAMES, "nearest")
  local shape, mode = input.shape, MODES[name]
  local dims = #shape - 2
  if mode.dims and dims ~= mode.dims then
    check:that("the input's shape", shape, false, ("of %d dimensions for mode %q"):format(mode.dims + 2, name))
  end
  check:that("the input's shape", shape, dims >= 1 and dims <= 3, "(N, C) and then 1 to 3 dimensions")
  if given.align_corners ~= nil and not mode.dims then
    errors.raise("interpolate: align_corners is for the linear and cubic modes, not %q", name)
  end
  local aligns = check:boolean("align_corners", given.align_corners, false)
  local antialiases = check:boolean("antialias", given.antialias, false)
  if antialiases and mode.dims ~= 2 then
    errors.raise('interpolate: antialias is for the modes "bilinear" and "bicubic", not %q', name)
  end
  local sizes, spacings = output_grid(given, shape)
  if not mode.kernel then
    return (operators[("adaptive_avg_pool%dd"):format(dims)](input, sizes))
  end
  return (operators._interpolate(input, sizes, mode.kernel, aligns, antialiases, unpack(spacings)))
end
