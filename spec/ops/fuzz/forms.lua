--- The functions that drawn source code calls to make its tensors.
local ddp = require("ddp")

local forms = { ddp = ddp, methods = require("ddp.tensor"), print = print, io = io }

--- The leaves that were made since this list was last emptied.
forms.leaves = {}

local function as_leaf(tensor)
  table.insert(forms.leaves, tensor)
  return tensor:requires_grad_(tensor:is_floating_point())
end

local EXTREMES = { 0 / 0, 1, math.huge, 0, -math.huge, 2 ^ 31, -1, 2 ^ 62, -2 ^ 63, 2 ^ 63, 1e-40, 2 ^ 32 + 1 }

--- Ones and twos, which are good labels and positions too.
function forms.plain(shape, dtype)
  return ddp.randint(dtype == "bool" and 0 or 1, 2, shape):to(dtype)
end

function forms.leaf(shape, dtype)
  return as_leaf(forms.plain(shape, dtype))
end

function forms.result(shape, dtype)
  return forms.leaf(shape, dtype):clone()
end

function forms.transposed(shape, dtype)
  return forms.result(shape, dtype):transpose(1, -1):contiguous():transpose(1, -1)
end

function forms.expanded(shape, dtype)
  return forms.leaf({}, dtype):expand(shape)
end

function forms.gapped(shape, dtype)
  if #shape == 8 then
    return forms.result(shape, dtype)
  end
  local halves = { forms.leaf(shape, dtype), forms.leaf(shape, dtype) }
  return ddp.stack(halves, -1):select(-1, 2)
end

function forms.extreme(shape, dtype)
  local choices = ddp.randint(1, #EXTREMES, shape):flatten()
  return as_leaf(ddp.tensor(EXTREMES, { dtype = "float64" }):index_select(1, choices):reshape(shape):to(dtype))
end

function forms.sparse(shape, dtype)
  local entries = forms.plain({ 2, unpack(shape, 2) }, dtype)
  if #shape == 0 or shape[1] == 0 or not entries:is_floating_point() then
    return forms.plain(shape, dtype)
  end
  return ddp.sparse_coo_tensor(ddp.ones(1, 2, { dtype = "int64" }), entries, shape)
end

--- A layer may make its parameters in its first call.
function forms.through(module, ...)
  local results = { module(...) }
  for _, parameter in ipairs(module:parameters()) do
    table.insert(forms.leaves, parameter)
  end
  return results
end

function forms.freed()
  local tensor = ddp.ones(2)
  require("ddp.internal.handle").free(tensor)
  return tensor
end

return forms
