--- Runs the catalogue's cases on split inputs, and compares them with the same call on whole ones. All ranks run it.
local catalogue = require("spec.ops.table.catalogue")
local ddp = require("ddp")
local inputs = require("spec.ops.table.inputs")
local tensors = require("spec.support.tensors")

local dist = ddp.dist

local split = {}

--- Ways to spread a dimension over three ranks.
local LAYOUTS = {
  even = dist.split,
  ["with an empty share"] = function(x, dim)
    local first = math.min(x:size(dim), 1)
    local length = ({ 0, first, x:size(dim) - first })[dist.rank() + 1]
    local start = dist.rank() == 2 and length > 0 and first + 1 or 1
    return dist.from_share(ddp.zeros_like(x):narrow(dim, start, length):clone(), dim):copy_(x)
  end,
  ["as two batches"] = function(x, dim)
    local half = math.floor(x:size(dim) / 2)
    local parts = x:split({ half, x:size(dim) - half }, dim)
    return ddp.cat({ dist.split(parts[1], dim), dist.split(parts[2], dim) }, dim)
  end,
}
-- The rules are the same in every build, so the slow ones run only the layout that is hardest on the kernels.
local IS_SLOW = tensors.device ~= "cpu" or os.getenv("ASAN_OPTIONS")
local LAYOUT_NAMES = IS_SLOW and { "with an empty share" } or { "even", "with an empty share", "as two batches" }
local SIZES = IS_SLOW and { 3 } or { 3, 1, 0 }

local function flatten(value, found)
  if type(value) == "table" then
    for position = 1, table.maxn(value) do
      flatten(value[position], found)
    end
  elseif value ~= nil then
    found[#found + 1] = value
  end
  return found
end

local function weights_like(x, phase)
  local positions = ddp.arange(x:numel(), { dtype = "float64", device = x.device })
  return (positions * 0.7 + phase):cos():reshape(x.shape):to(x.dtype)
end

local function weighted_sum(values)
  local total
  for position, value in ipairs(values) do
    if ddp.is_tensor(value) and value.requires_grad then
      local term = (value * weights_like(value, position)):sum()
      total = total and total + term or term
    end
  end
  return total
end

local function gradients(total, leaves, create_graph)
  local found = {}
  if total and #leaves > 0 then
    found = { ddp.autograd.grad(total, leaves, { allow_unused = true, create_graph = create_graph }) }
  end
  for position, leaf in ipairs(leaves) do
    found[position] = found[position] or ddp.zeros_like(leaf)
  end
  return found
end

--- `spread(x, position)` may split the case's tensor of that position. Returns the results, the arguments as the call
--- left them, and both derivatives; and whether the call itself gathered.
local function run(name, case, size, spread)
  local leaves, given = {}, {}
  local arguments = inputs.realise(case, size, function(kind, shape, elements)
    local x = inputs.tensor(kind, shape, elements, "float64")
    if kind == "real" then
      leaves[#leaves + 1] = x:requires_grad_()
      x = x:clone()
    end
    given[#given + 1] = x.is_sparse and x or spread(x, #given + 1)
    return given[#given]
  end)
  ddp.manual_seed(1)
  local before = dist.stats().gathers
  local results = flatten({ catalogue.find(name)(unpack(arguments, 1, table.maxn(arguments))) }, {})
  local has_gathered = dist.stats().gathers > before
  local first = gradients(weighted_sum(results), leaves, true)
  return { results, given, first, gradients(weighted_sum(first), leaves, false) }, has_gathered
end

local PARTS = { "result", "argument", "gradient", "second derivative" }

local function compare(actual, expected)
  for part, words in ipairs(PARTS) do
    assert(#actual[part] == #expected[part], "the number of results differs")
    for position, wanted in ipairs(expected[part]) do
      local found = actual[part][position]
      local agrees, problem = pcall(function()
        if not ddp.is_tensor(wanted) then
          return assert(found == wanted or (found ~= found and wanted ~= wanted), tostring(found))
        end
        assert(found.dtype == wanted.dtype, found.dtype)
        assert(table.concat(found.shape, ",") == table.concat(wanted.shape, ","), table.concat(found.shape, ","))
        found = found.split_dim and dist.cat(found:detach()) or found
        local close = found:to_dense():allclose(wanted:to_dense(), 1e-10, 1e-12, true)
        return close or tensors.assert_close(found:to_dense(), wanted:to_dense(), 1e-10)
      end)
      assert(agrees, ("%s %d: %s"):format(words, position, problem))
    end
  end
end

--- Each choice is a dimension, and the one tensor that is split along it, or 0 for all that have it.
local function choices_for(given)
  local choices, most = {}, 0
  for position, x in ipairs(given) do
    most = math.max(most, x:dim())
    for dim = 1, x:dim() do
      choices[#choices + 1] = { position = position, dim = dim }
    end
  end
  for dim = 1, #given > 1 and most or 0 do
    choices[#choices + 1] = { position = 0, dim = dim }
  end
  return choices
end

--- Checks every case of a function. Returns the dimensions of its first tensor along which a split made it gather.
function split.check(name, cases)
  local gathering = {}
  for number, case in ipairs(cases) do
    for _, size in ipairs(type(case) == "table" and SIZES or {}) do
      local is_valid, expected = pcall(run, name, case, size, function(x)
        return x
      end)
      for _, choice in ipairs(is_valid and choices_for(expected[2]) or {}) do
        for _, layout in ipairs(size == 3 and LAYOUT_NAMES or { "even" }) do
          local agrees, problem = pcall(function()
            local actual, has_gathered = run(name, case, size, function(x, position)
              local is_chosen = (choice.position == 0 or choice.position == position) and x:dim() >= choice.dim
              return is_chosen and LAYOUTS[layout](x, choice.dim) or x
            end)
            gathering[choice.dim] = gathering[choice.dim] or (has_gathered and size == 3 and choice.position == 1)
            compare(actual, expected)
          end)
          local place = "%s, case %d with N = %d, tensor %d split %s along dimension %d: %s"
          assert(agrees, place:format(name, number, size, choice.position, layout, choice.dim, problem))
        end
      end
    end
  end
  local dims = {}
  for dim = 1, 8 do
    dims[#dims + 1] = gathering[dim] and dim or nil
  end
  return dims
end

return split
