local Module = require("ddp.nn.module")
local Parameter = require("ddp.nn.parameter")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local init = require("ddp.nn.initializers")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local printing = require("ddp.nn.printing")

--- Recurrent(input_size, hidden_size, num_layers = 1, bias = true, batch_first = false, dropout = 0,
--- bidirectional = false, proj_size = 0, device, dtype): parameters have PyTorch's names, which count layers from 0.
---@class ddp.nn.Recurrent: ddp.nn.Module
---@field mode "LSTM"|"GRU"
---@field gate_count integer
local Recurrent = Module:extend("Recurrent")

local NAMES = {}
for name in
  ("input_size hidden_size num_layers bias batch_first dropout bidirectional proj_size device dtype"):gmatch("%S+")
do
  NAMES[#NAMES + 1] = name
end

---@param ... any
function Recurrent:init(...)
  local check, given = checks(self.class_name), keywords(self.class_name, NAMES, ...)
  self.input_size = check:integer("input_size", given.input_size, 1)
  self.hidden_size = check:integer("hidden_size", given.hidden_size, 1)
  self.num_layers = check:integer("num_layers", given.num_layers, 1, 1)
  self.bias = check:boolean("bias", given.bias, true)
  self.batch_first = check:boolean("batch_first", given.batch_first, false)
  self.dropout = check:number("dropout", given.dropout, 0, 1, 0)
  self.bidirectional = check:boolean("bidirectional", given.bidirectional, false)
  check:that("proj_size", given.proj_size, (given.proj_size or 0) == 0, "0 (projections are not supported)")

  local names, rows = {}, self.gate_count * self.hidden_size
  local function add(name, shape)
    names[#names + 1] = name
    self[name] = Parameter(ddp.empty(shape, { device = given.device, dtype = given.dtype or "float32" }))
  end
  local directions = self.bidirectional and { "", "_reverse" } or { "" }
  for layer = 0, self.num_layers - 1 do
    for _, direction in ipairs(directions) do
      local suffix = "_l" .. layer .. direction
      add("weight_ih" .. suffix, { rows, layer == 0 and self.input_size or #directions * self.hidden_size })
      add("weight_hh" .. suffix, { rows, self.hidden_size })
      if self.bias then
        add("bias_ih" .. suffix, { rows })
        add("bias_hh" .. suffix, { rows })
      end
    end
  end
  self.weight_names = names
  self:reset_parameters()
end

--- Draws all parameters uniformly within 1 / sqrt(hidden_size).
function Recurrent:reset_parameters()
  local bound = 1 / math.sqrt(self.hidden_size)
  for _, name in ipairs(self.weight_names) do
    init.uniform_(self[name], -bound, bound)
  end
end

--- Accepted for ported models. The kernels lay the weights out for themselves.
function Recurrent.flatten_parameters() end

---@return string
function Recurrent:extra_repr()
  local settings = printing.settings(self, "num_layers", "bias", "batch_first", "dropout", "bidirectional")
  return ("%d, %d, %s"):format(self.input_size, self.hidden_size, settings)
end

--- Not a method, since those run hooks and are the user's to name.
---@param layer ddp.nn.Recurrent
---@param x ddp.Tensor
---@param hidden ddp.Tensor?
---@param cell ddp.Tensor?
---@return ddp.Tensor output
---@return ddp.Tensor hidden
---@return ddp.Tensor? cell
local function run(layer, x, hidden, cell)
  local check, weights = checks(layer.class_name), {}
  for position, name in ipairs(layer.weight_names) do
    weights[position] = check:tensor(name, layer[name])
  end
  check:tensor("the input", x)
  local dropout = layer.training and layer.dropout or 0
  return operators._recurrent(
    x,
    hidden,
    cell,
    weights,
    layer.mode,
    layer.num_layers,
    layer.bidirectional,
    layer.batch_first,
    dropout
  )
end

return { Base = Recurrent, run = run }
