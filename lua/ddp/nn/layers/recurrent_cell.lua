local Module = require("ddp.nn.module")
local Parameter = require("ddp.nn.parameter")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local init = require("ddp.nn.initializers")
local keywords = require("ddp.internal.keywords")
local operators = require("ddp.internal.operators")

--- RecurrentCell(input_size, hidden_size, bias = true, device, dtype): one step of a recurrent layer.
---@class ddp.nn.RecurrentCell: ddp.nn.Module
---@field mode "LSTM"|"GRU"|"RNN_TANH"|"RNN_RELU"
---@field gate_count integer
local RecurrentCell = Module:extend("RecurrentCell")

local NAMES = { "input_size", "hidden_size", "bias", "device", "dtype" }
local FORWARD_NAMES = { "input", "hx" }

--- Gives a cell its settings and parameters.
---@param self ddp.nn.RecurrentCell
---@param given table<string, any>
local function build(self, given)
  local check = checks(self.class_name)
  self.input_size = check:integer("input_size", given.input_size, 1)
  self.hidden_size = check:integer("hidden_size", given.hidden_size, 1)
  self.bias = check:boolean("bias", given.bias, true)
  local function parameter(columns)
    local shape = { self.gate_count * self.hidden_size, columns }
    return Parameter(ddp.empty(shape, { device = given.device, dtype = given.dtype or "float32" }))
  end
  self.weight_ih = parameter(self.input_size)
  self.weight_hh = parameter(self.hidden_size)
  if self.bias then
    self.bias_ih = parameter()
    self.bias_hh = parameter()
  end
  self:reset_parameters()
end

---@param ... any
function RecurrentCell:init(...)
  build(self, keywords(self.class_name, NAMES, ...))
end

--- Draws all parameters uniformly within 1 / sqrt(hidden_size).
function RecurrentCell:reset_parameters()
  local bound = 1 / math.sqrt(self.hidden_size)
  for _, parameter in ipairs({ self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh }) do
    init.uniform_(parameter, -bound, bound)
  end
end

--- Runs the layers' operator on a sequence of one step.
---@param self ddp.nn.RecurrentCell
---@param x any
---@param hidden any
---@param cell any
---@return ddp.Tensor hidden
---@return ddp.Tensor? cell
local function step(self, x, hidden, cell)
  local check = checks(self.class_name)
  local shape = check:tensor("the input", x).shape
  if #shape == 0 or #shape > 2 or shape[#shape] ~= self.input_size then
    check:that("the input's shape", shape, false, ("(batch, %d) or (%d)"):format(self.input_size, self.input_size))
  end
  local expected = #shape == 2 and shape[1] .. ", " .. self.hidden_size or tostring(self.hidden_size)
  local function as_sequence(name, state)
    if type(state) == "nil" then
      return nil
    end
    local given = check:tensor(name, state).shape
    check:that("the shape of " .. name, given, table.concat(given, ", ") == expected, "{" .. expected .. "}")
    return state:unsqueeze(1)
  end
  hidden, cell = as_sequence("the hidden state", hidden), as_sequence("the cell state", cell)
  local weights = { self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh }
  local _, last_hidden, last_cell =
    operators._recurrent(x:unsqueeze(1), hidden, cell, weights, self.mode, 1, false, false, 0)
  return last_hidden:squeeze(1), last_cell and last_cell:squeeze(1)
end

--- (input, hx?): the input is (batch, input_size) or (input_size). `hx` has hidden_size in its place; zeros by default.
---@param ... any
---@return any # the next hidden state
function RecurrentCell:forward(...)
  return (step(self, arguments.parse(self.class_name, FORWARD_NAMES, ...)))
end

---@return string
function RecurrentCell:extra_repr()
  return ("%d, %d%s"):format(self.input_size, self.hidden_size, self.bias and "" or ", bias = false")
end

return { Base = RecurrentCell, build = build, step = step }
