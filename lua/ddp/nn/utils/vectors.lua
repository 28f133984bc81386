--- A list of tensors as one vector, and back.
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local registry = require("ddp.nn.registry")

local vectors = {}

--- Checks the list, and counts its elements.
---@param check ddp.Checks
---@param parameters any
---@return integer
local function count_elements(check, parameters)
  local is_list = type(parameters) == "table" and not registry.record_of(parameters) and #parameters > 0
  check:that("parameters", parameters, is_list, "a list of tensors, such as model:parameters()")
  local count = 0
  for position = 1, table.maxn(parameters) do
    count = count + check:tensor("each of the parameters", parameters[position]):numel()
  end
  return count
end

--- The elements of all the tensors, one after the other. Gradients flow back to them.
---@param parameters ddp.Tensor[]
---@return ddp.Tensor
function vectors.parameters_to_vector(parameters)
  count_elements(checks("parameters_to_vector"), parameters)
  local parts = {}
  for position, parameter in ipairs(parameters) do
    parts[position] = parameter:flatten()
  end
  return (ddp.cat(parts))
end

--- Copies the elements of a vector into the tensors, outside the graph.
---@param vec ddp.Tensor
---@param parameters ddp.Tensor[]
function vectors.vector_to_parameters(vec, parameters)
  local check = checks("vector_to_parameters")
  local count = count_elements(check, parameters)
  local fits = check:tensor("vec", vec):dim() == 1 and #vec == count
  check:that("the shape of vec", vec.shape, fits, ("{%d}, for the parameters' elements"):format(count))
  ddp.no_grad(function()
    local first = 1
    for _, parameter in ipairs(parameters) do
      parameter:copy_(vec:narrow(1, first, parameter:numel()):reshape(parameter.shape))
      first = first + parameter:numel()
    end
  end)
end

return vectors
