local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local generator = require("ddp.internal.generator")
local handle = require("ddp.internal.handle")
local lists = require("ddp.tensor.lists")
local operators = require("ddp.internal.operators")

--- A random stream apart from the script's, for the `generator` option. It serves every device.
---@class ddp.Generator
---@field device string as it was given
---@field state ddp.Tensor the seed and the counts of draws; change it with set_state
local Generator = generator.class
Generator.__index = Generator

local DEFAULT_SEED = 67280421310721

---@param device string
---@param state ddp.Tensor
---@return ddp.Generator
local function new(device, state)
  return handle.keep(setmetatable({ device = device, state = state }, Generator))
end

---@param seed integer
---@return ddp.Tensor
local function first_state(seed)
  return lists.tensor({ seed, 0, 0 }, "int64", "cpu")
end

---@param self any
---@param method string
---@return ddp.Checks
local function checks_of(self, method)
  local check = checks("Generator:" .. method)
  check:that("self", self, generator.is_generator(self), "a generator; call the method with a colon")
  return check
end

--- Starts again, with the numbers that ddp.manual_seed(seed) gives. Returns the generator.
---@param seed integer
---@return ddp.Generator
function Generator:manual_seed(seed)
  local is_valid = type(seed) == "number" and seed % 1 == 0 and math.abs(seed) < 2 ^ 63
  checks_of(self, "manual_seed"):that("seed", seed, is_valid, "a whole number")
  self.state:copy_(first_state(seed))
  return self
end

--- The latest seed.
---@return integer
function Generator:initial_seed()
  checks_of(self, "initial_seed")
  return self.state:tolist()[1]
end

--- A copy of the state: a small tensor on the CPU.
---@return ddp.Tensor
function Generator:get_state()
  checks_of(self, "get_state")
  return self.state:clone()
end

---@param check ddp.Checks
---@param state any
---@return ddp.Tensor
local function checked_state(check, state)
  local is_valid = handle.is_tensor(state) and state.dtype == "int64" and state:dim() == 1 and #state == 3
  return check:that("the state", state, is_valid, "a tensor from get_state")
end

--- Goes on from a state that get_state gave. Returns the generator.
---@param state ddp.Tensor
---@return ddp.Generator
function Generator:set_state(state)
  local checked = checked_state(checks_of(self, "set_state"), state)
  self.state:copy_(checked)
  return self
end

--- Another generator that will draw the same numbers.
---@return ddp.Generator
function Generator:clone_state()
  local state = self:get_state()
  return new(self.device, state)
end

--- The state, for a checkpoint.
---@return { state: ddp.Tensor }
function Generator:state_dict()
  return { state = self:get_state() }
end

--- Goes on from what state_dict gave.
---@param saved { state: ddp.Tensor }
function Generator:load_state_dict(saved)
  self:set_state(checked_state(checks_of(self, "load_state_dict"), type(saved) == "table" and saved.state or nil))
end

---@param copy fun(value: any): any
---@return ddp.Generator
function Generator:__deepcopy(copy)
  return new(self.device, copy(self.state))
end

---@return string
function Generator:__tostring()
  return ("Generator(seed %.0f, after %.0f draws)"):format(unpack(self.state:tolist()))
end

--- Generator(device = "cpu"): a random stream apart from the script's, as in
--- `ddp.randn(3, { generator = ddp.Generator():manual_seed(1) })`.
---@param ... any
---@return ddp.Generator
return function(...)
  local device = arguments.parse("Generator", { "device" }, ...)
  return new(operators.empty({ 0 }, nil, device or "cpu").device, first_state(DEFAULT_SEED))
end
