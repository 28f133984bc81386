--- Draws arguments, fitting or not, as Lua source: so a call that fails can be shown, and pasted into a script.
local values = {}

local NUMBERS =
  [[0 1 -1 2 3 4 8 9 -2 -9 100 0.5 -0.5 -0 1e-300 1e39 1e308 0/0 1/0 -1/0 2^16 2^31-1 2^31 -2^31 2^32 2^32+1
  2^40 2^53 -2^53 2^57 2^62 2^63-1024 1024-2^63 2^63 -2^63 2^64]]
local FOREIGN = [[nil true false "" "text" "%s%n" "cuda:99" "cuda:-1" {} {{}} {1,"a"} {[2]=1} {unknown=1} print 1LL
  io.stdout freed() {freed()} ddp.nn.ReLU()]]
local DTYPES = "float32 float32 float32 float32 float64 float64 bfloat16 float16 int64 int64 int32 uint8 bool"
local FORMS = "plain plain plain leaf leaf leaf result transposed expanded gapped extreme extreme sparse"
local VAST_AND_EMPTY =
  "{0,2^31} {2^31,0} {2^40,0,2} {2,0,2^56} {0,2,2^28,2^28} {2^28,2^28,0,2} {2^31,0,0,0} {0,2^32,1,1}"

local function pick(words)
  local list = words
  if type(words) == "string" then
    list = {}
    for word in words:gmatch("%S+") do
      list[#list + 1] = word
    end
  end
  return list[math.random(#list)]
end
values.pick = pick

local function list_of(count, draw)
  local items = {}
  for position = 1, count do
    items[position] = draw()
  end
  return "{" .. table.concat(items, ", ") .. "}"
end

local function mostly(usual, otherwise)
  return function()
    return pick(math.random() < 0.7 and usual or otherwise)
  end
end

local size, dimension = mostly("1 2 2 3 3 4", "0 0 1 1 17"), mostly("1 2 -1", "3 4 -2 -3 0 8 9 2^32+1 1024-2^63")
local integer, number = mostly("1 1 2 2 3 0", NUMBERS), mostly("0 0.1 0.5 1 2", NUMBERS)

--- One of the sizes changed, or a shape of any kind.
local function shape_near(shape)
  local chance = math.random()
  if shape and chance < 0.5 then
    return shape
  elseif shape and chance < 0.7 then
    return (shape:gsub(pick("1 2 3 4"), pick("0 1 17")))
  elseif chance > 0.93 then
    return pick(VAST_AND_EMPTY)
  end
  local count = tonumber(pick("0 1 1 2 2 2 3 3 4 4 5 8"))
  return list_of(count, count > 4 and mostly("1", "2 2 0") or size)
end

function values.tensor(shape, dtype)
  dtype = dtype and math.random() < 0.6 and dtype or pick(DTYPES)
  return ("%s(%s, %q)"):format(pick(FORMS), shape_near(shape), dtype)
end

local function one_or_list(draw)
  return function()
    return math.random() < 0.4 and draw() or list_of(tonumber(pick("0 1 1 2 2 2 2 3 4 8 9")), draw)
  end
end

local DRAWS = {
  Int = integer,
  Dim = dimension,
  Number = number,
  Ints = one_or_list(integer),
  Shape = one_or_list(integer),
  Dims = one_or_list(dimension),
  Bool = mostly("true false", "nil"),
  Device = mostly("nil", '"cpu" "cuda" "cuda:7"'),
  Generator = mostly("ddp.Generator()", "nil"),
  Text = mostly('"mean" "sum" "none" "same" "valid"', '"nearest" "bilinear" "bicubic" "area" "tanh" "reflect"'),
}

function DRAWS.Tensor(context)
  return values.tensor(context.shape, context.dtype)
end

function DRAWS.Operand(context)
  return math.random() < 0.6 and DRAWS.Tensor(context) or number()
end

function DRAWS.Tensors(context)
  return list_of(math.random(0, 3), function()
    return DRAWS.Tensor(context)
  end)
end

function DRAWS.DType()
  return ("%q"):format(pick(DTYPES))
end

function DRAWS.Choice(_, parameter)
  return ("%q"):format(pick(parameter.choices))
end

function DRAWS.Any(context)
  return DRAWS[pick("Int Int Int Ints Number Bool Text DType Tensor")](context)
end

--- What the tensors of one call mostly have in common.
function values.context()
  return { shape = shape_near(), dtype = pick(DTYPES) }
end

--- Mostly of the parameter's type.
function values.argument(parameter, context)
  local chance = math.random()
  if chance < 0.03 then
    return pick(FOREIGN)
  end
  return DRAWS[chance < 0.06 and "Any" or parameter.kind](context, parameter)
end

return values
