local Module = require("ddp.nn.module")
local Parameter = require("ddp.nn.parameter")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local init = require("ddp.nn.initializers")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")
local packed = require("ddp.nn.utils.packed_sequence")
local printing = require("ddp.nn.printing")
local second_results = require("ddp.internal.second_results")

--- Recurrent(input_size, hidden_size, num_layers = 1, bias = true, batch_first = false, dropout = 0,
--- bidirectional = false, proj_size = 0, device, dtype): parameters have PyTorch's names, which count layers from 0.
---@class ddp.nn.Recurrent: ddp.nn.Module
---@field mode "LSTM"|"GRU"|"RNN_TANH"|"RNN_RELU"
---@field gate_count integer
local Recurrent = Module:extend("Recurrent")

local NAMES = {}
for name in
  ("input_size hidden_size num_layers bias batch_first dropout bidirectional proj_size device dtype"):gmatch("%S+")
do
  NAMES[#NAMES + 1] = name
end

--- Gives a layer its settings and parameters.
---@param self ddp.nn.Recurrent
---@param given table<string, any>
local function build(self, given)
  local check = checks(self.class_name)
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

---@param ... any
function Recurrent:init(...)
  build(self, keywords(self.class_name, NAMES, ...))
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

local FORWARD_NAMES = { "input", "hx" }

--- Not a method, since those run hooks and are the user's to name.
---@param layer ddp.nn.Recurrent
---@param x ddp.Tensor|ddp.nn.PackedSequence
---@param hidden ddp.Tensor?
---@param cell ddp.Tensor?
---@return any output packed, if the input is
---@return ddp.Tensor hidden
---@return ddp.Tensor? cell
local function run(layer, x, hidden, cell)
  local check, weights = checks(layer.class_name), {}
  for position, name in ipairs(layer.weight_names) do
    weights[position] = check:tensor(name, layer[name])
  end
  local mode, layers, both_ways = layer.mode, layer.num_layers, layer.bidirectional
  local dropout = layer.training and layer.dropout or 0
  if not packed.is_packed(x) then
    check:tensor("the input", x)
    return operators._recurrent(x, hidden, cell, weights, mode, layers, both_ways, layer.batch_first, dropout)
  end
  local rows, lengths = packed.to_rows(check, x --[[@as ddp.nn.PackedSequence]])
  local shape, expected = x.data.shape, ("(rows, %d)"):format(layer.input_size)
  check:that("the shape of the packed data", shape, #shape == 2 and shape[2] == layer.input_size, expected)
  local output, last_hidden, last_cell =
    operators._recurrent_by_length(rows, hidden, cell, weights, mode, layers, both_ways, true, dropout, lengths)
  return packed.from_padded(output:transpose(1, 2), false, x --[[@as table]]), last_hidden, last_cell
end

--- (input, hx?): the input is (steps, batch, input_size), (steps, input_size) or a packed sequence; with batch_first,
--- the batch leads. `hx` is (num_layers * directions, batch, hidden_size); zeros by default.
---@param ... any
---@return ddp.Tensor|ddp.nn.PackedSequence output as the input, with directions * hidden_size features
---@return any hidden after the last step of each sequence
function Recurrent:forward(...)
  local x, hidden = arguments.parse(self.class_name, FORWARD_NAMES, ...)
  if type(hidden) ~= "nil" then
    checks(self.class_name):tensor("the hidden state", hidden)
  end
  local output, last_hidden = run(self, x, hidden)
  return second_results.note(output, last_hidden)
end

return { Base = Recurrent, build = build, run = run }
