--- The base class of layers and models. Assigning a module, an nn.Parameter or an nn.Buffer to a field registers it.
local Buffer = require("ddp.nn.buffer")
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local class = require("ddp.nn.class")
local conversion = require("ddp.nn.conversion")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local files = require("ddp.internal.files")
local method_calls = require("ddp.nn.method_calls")
local operators = require("ddp.internal.operators")
local registry = require("ddp.nn.registry")
local state_dict = require("ddp.nn.state_dict")
local tree = require("ddp.nn.tree")

--- Module(): the base class of layers and models. `nn.Module:extend("Net")` makes a class, and calling that runs its
--- `init`. Assigning a module, an nn.Parameter or an nn.Buffer to a field registers it.
---@class ddp.nn.Module
---@field class_name string
---@field training boolean
---@field super ddp.nn.Module of a class: its parent, as in `Net.super.init(self)`
---@field extend fun(self: ddp.nn.Module, name: string): any of a class: makes a subclass
---@field [any] any
---@overload fun(...: any): any
local Module = class.new("Module")

--- Runs when the class is called, with the same arguments.
---@param ... any
function Module:init(...)
  if select("#", ...) > 0 then
    errors.raise("%s was given arguments, but has no init method to take them", self.class_name)
  end
end

--- Runs when the module is called.
---@type fun(self: ddp.nn.Module, ...: any): ...
Module.forward = function(self)
  errors.raise("%s has no forward method", self.class_name)
end

--- The settings that `tostring` shows.
---@return string
function Module.extra_repr()
  return ""
end

--- Whether this module was made by `wanted` or by a class that extends it.
---@param wanted ddp.nn.Module
---@return boolean
function Module:is_a(wanted)
  return class.descends_from(tree.record(self, "is_a").class, wanted)
end

---@generic T
---@param values T[]
---@param names string[]
---@return fun(): string, T
local function by_name(values, names)
  local position = 0
  return function()
    position = position + 1
    return names[position], values[position]
  end
end

---@param module ddp.nn.Module
---@param subject string
---@param kind "parameter"|"buffer"
---@param ... any recurse
---@return ddp.Tensor[] tensors
---@return string[] names
local function tensors_of(module, subject, kind, ...)
  local recurse = checks(subject):boolean("recurse", arguments.parse(subject, { "recurse" }, ...), true)
  return (recurse and tree.tensors or tree.own)(tree.record(module, subject), kind, true)
end

---@param module ddp.nn.Module
---@param subject string
---@param kind "parameter"|"buffer"
---@param ... any prefix, recurse
---@return fun(): string, ddp.Tensor
local function named_tensors_of(module, subject, kind, ...)
  tree.record(module, subject)
  local prefix, recurse = arguments.parse(subject, { "prefix", "recurse" }, ...)
  local tensors, names = tensors_of(module, subject, kind, recurse)
  if prefix ~= nil and checks(subject):that("prefix", prefix, type(prefix) == "string", "a string") ~= "" then
    for position, name in ipairs(names) do
      names[position] = prefix .. "." .. name
    end
  end
  return by_name(tensors, names)
end

--- The deep copy of a list of parameters is a plain list, which does not follow the original's model.
---@param list ddp.Tensor[]
---@param copy fun(value: any): any
---@return ddp.Tensor[]
local function copy_list(list, copy)
  return copy(table.move(list, 1, #list, 1, {}))
end

--- parameters(recurse = true): each parameter once. An optimiser that is given the list also trains those that the
--- model gains later.
---@param ... any
---@return ddp.Tensor[]
function Module:parameters(...)
  local recurse = arguments.parse("parameters", { "recurse" }, ...)
  local list, listed = tensors_of(self, "parameters", "parameter", recurse), {}
  local function source()
    return ((recurse == false and tree.own or tree.tensors)(self[registry.RECORD], "parameter"))
  end
  for position, parameter in ipairs(list) do
    listed[position] = parameter
  end
  -- All that ddp.optim knows of modules; see ddp.optim.Source.
  return setmetatable(list, { source = source, listed = listed, count_changes = registry.poll, __deepcopy = copy_list })
end

--- named_parameters(prefix = "", recurse = true): iterates over name, parameter.
---@param ... any
---@return fun(): string, ddp.Tensor
function Module:named_parameters(...)
  return named_tensors_of(self, "named_parameters", "parameter", ...)
end

--- buffers(recurse = true): a list of each buffer once.
---@param ... any
---@return ddp.Tensor[]
function Module:buffers(...)
  return (tensors_of(self, "buffers", "buffer", ...))
end

--- named_buffers(prefix = "", recurse = true): iterates over name, buffer.
---@param ... any
---@return fun(): string, ddp.Tensor
function Module:named_buffers(...)
  return named_tensors_of(self, "named_buffers", "buffer", ...)
end

--- This module and all below it, each once.
---@return ddp.nn.Module[]
function Module:modules()
  return (tree.modules(tree.record(self, "modules")))
end

--- Iterates over name, module, for this module and all below it.
---@return fun(): string, ddp.nn.Module
function Module:named_modules()
  return by_name(tree.modules(tree.record(self, "named_modules")))
end

--- The modules directly below this one.
---@return ddp.nn.Module[]
function Module:children()
  return (tree.own(tree.record(self, "children"), "module"))
end

--- Iterates over name, module, for the modules directly below this one.
---@return fun(): string, ddp.nn.Module
function Module:named_children()
  return by_name(tree.own(tree.record(self, "named_children"), "module"))
end

--- Checks the name of a member that is being registered.
---@param module ddp.nn.Module
---@param subject string
---@param name any
---@param kind ddp.nn.Kind
---@return ddp.nn.Record
local function check_new_member(module, subject, name, kind)
  local record = tree.record(module, subject)
  checks(subject):that("name", name, type(name) == "string" and name:find("^[^.]+$"), "a name without dots")
  if record.kinds[name] ~= kind and record.module[name] ~= nil then
    errors.raise(
      "%s: the %s already has a %s named %s",
      subject,
      module.class_name,
      record.kinds[name] or "field",
      name
    )
  end
  return record
end

--- register_buffer(name, tensor?, persistent = true, sync = "check"): the same as assigning an nn.Buffer. Any tensor
--- that the field is given later is such a buffer too, also after nil.
---@param ... any
function Module:register_buffer(...)
  local check = checks("register_buffer")
  local name, tensor, persistent, sync = arguments.parse(check.subject, { "name", "tensor", "persistent", "sync" }, ...)
  local record = check_new_member(self, check.subject, name, "buffer")
  local data = tensor == nil and ddp.empty({ 0 }, { device = "cpu" }) or check:tensor("tensor", tensor)
  local buffer = Buffer(data, sync, persistent)
  record.buffer_slots = record.buffer_slots or {}
  record.buffer_slots[name], self[name] = registry.buffer_options(buffer), tensor and buffer
end

--- register_parameter(name, param?): the same as assigning an nn.Parameter, or nil.
---@param ... any
function Module:register_parameter(...)
  local name, parameter = arguments.parse("register_parameter", { "name", "param" }, ...)
  check_new_member(self, "register_parameter", name, "parameter")
  local is_valid = parameter == nil or registry.kind_of(parameter) == "parameter"
  self[name] = checks("register_parameter"):that("param", parameter, is_valid, "an nn.Parameter or nil")
end

--- The same as assigning a module, or nil.
---@param name string
---@param module ddp.nn.Module?
function Module:add_module(name, module)
  check_new_member(self, "add_module", name, "module")
  self[name] =
    checks("add_module"):that("module", module, module == nil or registry.record_of(module), "a module or nil")
end

---@param module ddp.nn.Module
---@param subject string
---@param target any
---@param kind ddp.nn.Kind
---@return ddp.nn.Member
---@return ddp.nn.Record holder
local function find_member(module, subject, target, kind)
  local root = tree.record(module, subject)
  local member, holder =
    tree.member_at(root, checks(subject):that("target", target, type(target) == "string", "a name"))
  if not (member and holder and member.kind == kind) then
    local message = "%s: the %s has no %s named %s; names are those of the state dict, which count children from 0"
    errors.raise(message, subject, module.class_name, kind, errors.describe(target))
  end
  ---@cast member ddp.nn.Member
  return member, holder --[[@as ddp.nn.Record]]
end

--- The module with a name such as "layers.0.attention", as named_modules gives it.
---@param target string
---@return ddp.nn.Module
function Module:get_submodule(target)
  return target == "" and tree.record(self, "get_submodule").module
    or find_member(self, "get_submodule", target, "module").value
end

--- Puts another module in the place of the one with that name.
---@param target string
---@param module ddp.nn.Module
function Module:set_submodule(target, module)
  local member, holder = find_member(self, "set_submodule", target, "module")
  checks("set_submodule"):that("module", module, registry.record_of(module), "a module")
  tree.replace_child(holder, member.name, module)
end

--- The parameter with a name such as "layers.0.weight".
---@param target string
---@return ddp.Tensor
function Module:get_parameter(target)
  local member, holder = find_member(self, "get_parameter", target, "parameter")
  return tree.seen_value(holder, member)
end

--- The buffer with such a name.
---@param target string
---@return ddp.Tensor
function Module:get_buffer(target)
  local member, holder = find_member(self, "get_buffer", target, "buffer")
  return tree.seen_value(holder, member)
end

--- Calls `fn` on each module below this one, children first, and then on this one.
---@param fn fun(module: ddp.nn.Module)
---@return self
function Module:apply(fn)
  tree.traverse_bottom_up(tree.record(self, "apply"), checks("apply"):callable("fn", fn))
  return self
end

--- train(mode = true): sets `training`. Each child's own `train` is called, so a class may override it.
---@param ... any
---@return self
function Module:train(...)
  local record = tree.record(self, "train")
  local mode = checks("train"):boolean("mode", arguments.parse("train", { "mode" }, ...), true)
  record.fields.training = mode
  tree.for_children(record, function(child)
    child:train(mode)
  end)
  return self
end

--- The same as train(false).
---@return self
function Module:eval()
  tree.record(self, "eval").module:train(false)
  return self
end

--- zero_grad(set_to_none = true): drops the parameters' gradients, or fills them with zeros.
---@param ... any
function Module:zero_grad(...)
  local parameters = tree.tensors(tree.record(self, "zero_grad"), "parameter")
  local set_to_none = arguments.parse("zero_grad", { "set_to_none" }, ...)
  operators._zero_grad(parameters, checks("zero_grad"):boolean("set_to_none", set_to_none, true))
end

--- requires_grad_(requires_grad = true): freezes or unfreezes all parameters.
---@param ... any
---@return self
function Module:requires_grad_(...)
  local parameters = tree.tensors(tree.record(self, "requires_grad_"), "parameter")
  local wanted = arguments.parse("requires_grad_", { "requires_grad" }, ...)
  wanted = checks("requires_grad_"):boolean("requires_grad", wanted, true)
  for _, parameter in ipairs(parameters) do
    parameter:requires_grad_(wanted)
  end
  return self
end

--- to(device?, dtype?): converts parameters and buffers in place, so that ties and optimisers keep hold of them. The
--- dtype applies to those that are floating point. It also takes a dtype alone, or a tensor to match.
---@param ... any
---@return self
function Module:to(...)
  local record = tree.record(self, "to")
  conversion.convert(record, conversion.parse(...))
  return self
end

--- to_empty(device, recurse = true): gives parameters and buffers new memory on a device, and copies no values. It is
--- for a model that was built on "meta".
---@param ... any
---@return self
function Module:to_empty(...)
  local record, check = tree.record(self, "to_empty"), checks("to_empty")
  local device, recurse = arguments.parse(check.subject, { "device", "recurse" }, ...)
  conversion.to_empty(record, conversion.checked_device(check, device), check:boolean("recurse", recurse, true))
  return self
end

--- The same as to("float32").
---@return self
function Module:float()
  return self:to("float32")
end

--- The same as to("float64").
---@return self
function Module:double()
  return self:to("float64")
end

--- The same as to("float16").
---@return self
function Module:half()
  return self:to("float16")
end

--- The same as to("bfloat16").
---@return self
function Module:bfloat16()
  return self:to("bfloat16")
end

--- The same as to("cpu").
---@return self
function Module:cpu()
  return self:to("cpu")
end

--- Moves it to a GPU, given by name or number.
---@param device string|integer|nil
---@return self
function Module:cuda(device)
  return self:to(type(device) == "number" and "cuda:" .. device or device or "cuda")
end

--- Parameters and buffers by name. The tensors share their memory with the model's.
---@return table<string, ddp.Tensor>
function Module:state_dict()
  return state_dict.of(tree.record(self, "state_dict"))
end

--- load_state_dict(state, strict = true, assign = false): copies the tensors in, or raises and changes nothing. With
--- `assign`, the model takes over their memory, dtype and device instead.
---@param state table<string, ddp.Tensor> names may start with "module."
---@param ... any
---@return string[] missing
---@return string[] unexpected
function Module:load_state_dict(state, ...)
  local record = tree.record(self, "load_state_dict")
  local check, strict, assigns = checks("load_state_dict"), nil, nil
  if not files.is_metadata((...)) then
    strict, assigns = arguments.parse(check.subject, { "strict", "assign" }, ...)
  end
  return state_dict.load(record, state, check:boolean("strict", strict, true), check:boolean("assign", assigns, false))
end

---@param module ddp.nn.Module
---@param subject string
---@param moment "before"|"after"|"reset"
---@param hook function
---@return { remove: fun() }
local function add_hook(module, subject, moment, hook)
  return method_calls.add_hook(tree.record(module, subject), moment, checks(subject):callable("the hook", hook))
end

--- Runs `hook` before `forward` or a user-defined method is called from outside. It may return new arguments.
---@param hook fun(module: ddp.nn.Module, args: any[], method: string): any
---@return { remove: fun() }
function Module:register_forward_pre_hook(hook)
  return add_hook(self, "register_forward_pre_hook", "before", hook)
end

--- Runs `hook` after such a call. `output` is the first result, and any others follow `method`. What the hook returns
--- replaces them, in order.
---@param hook fun(module: ddp.nn.Module, args: any[], output: any, method: string, ...: any): ...
---@return { remove: fun() }
function Module:register_forward_hook(hook)
  return add_hook(self, "register_forward_hook", "after", hook)
end

--- Runs `hook` after a method whose name starts with "reset", here or below, with the module that was reset.
---@param hook fun(module: ddp.nn.Module, method: string)
---@return { remove: fun() }
function Module:register_reset_hook(hook)
  return add_hook(self, "register_reset_hook", "reset", hook)
end

for name, value in pairs(getmetatable(Module).shared) do
  if type(value) == "function" and name ~= "forward" then
    method_calls.declare_built_in(name)
  end
end

return Module
