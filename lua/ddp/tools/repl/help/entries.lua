--- What is known of a function or a class, from the operator table or from its comment. Help, the reference and the
--- editor's definitions are all made from these entries.
local catalog = require("ddp.tools.repl.help.catalog")
local class = require("ddp.nn.class")
local comments = require("ddp.tools.repl.help.comments")
local errors = require("ddp.internal.errors")
local introspection = require("ddp.tools.repl.introspection")
local operators = require("ddp.internal.operators")
local optim_class = require("ddp.optim.class")
local result_types = require("ddp.tools.repl.result_types")

local entries = {}

---@class ddp.help.Entry
---@field parameters ddp.help.Item[] without `self`
---@field returns ddp.help.Item[]
---@field text string
---@field takes_keywords boolean
---@field is_method boolean?
---@field operator ddp.Operator?
---@field name string? as the user's source spells it
---@field place string? the user's file and line

local OPERATOR_TYPES = {
  Tensor = "ddp.Tensor",
  Operand = "ddp.Tensor|number|boolean",
  Tensors = "ddp.Tensor[]",
  Int = "integer",
  Dim = "integer",
  Number = "number",
  Bool = "boolean",
  Text = "string",
  DType = "string",
  Device = "string",
  Ints = "integer|integer[]",
  Dims = "integer|integer[]",
  Generator = "ddp.Generator",
  Shape = "integer|integer[]",
}

---@param operator ddp.Operator
---@return ddp.help.Entry
function entries.of_operator(operator)
  local entry = { parameters = {}, returns = {}, text = operator.help, takes_keywords = true, operator = operator }
  for position, kind in ipairs(result_types[operator.name] or { "ddp.Tensor" }) do
    entry.returns[position] = { type = kind }
  end
  for declaration in operator.signature:gmatch("[^,]+") do
    local kind, marks, name, default = declaration:match("^%s*([^%s?.]+)([?.]*)%s+([%w_]+)%s*=?%s*(.*)$")
    local choices = kind:find("^{") and kind:sub(2, -2):gsub("[^|]+", '"%0"')
    if choices then
      local listed = choices:gsub("|([^|]*)$", " or %1"):gsub("|", ", ")
      entry.text = ("%s `%s` is %s."):format(entry.text, name, listed)
    end
    local is_quoted = choices or OPERATOR_TYPES[kind] == "string"
    table.insert(entry.parameters, {
      name = name,
      type = choices or OPERATOR_TYPES[kind] or "any",
      default = default ~= "" and (is_quoted and ("%q"):format(default) or default) or nil,
      is_optional = default ~= "" or marks:find("?", 1, true) ~= nil,
      is_spread = marks:find("...", 1, true) ~= nil,
    })
  end
  return entry
end

--- The parameters in a comment's signature. All that follow an optional one are optional.
---@param written string such as "input, betas = { 0.9, 0.999 }, device?"
---@return ddp.help.Item[]
local function written_parameters(written)
  local parameters, is_optional = {}, false
  local guarded = written:gsub("%b{}", function(list)
    return (list:gsub(",", ";"))
  end)
  for part in guarded:gmatch("[^,]+") do
    local name, mark, default = part:gsub(";", ","):match("^%s*([^%s?=]*)(%??)%s*=?%s*(.-)%s*$")
    is_optional = is_optional or mark == "?" or default ~= ""
    default = default ~= "" and default ~= "nil" and default or nil
    local list = name:match("^(.+)%.%.%.$")
    table.insert(parameters, {
      name = list or name,
      default = default,
      is_optional = is_optional and name ~= "...",
      is_spread = list ~= nil,
    })
  end
  return parameters
end

--- A text that follows a signature starts as a sentence does, unless it starts with code.
---@param text string
---@return string
local function capitalised(text)
  return text:find("^%l+[%s,-]") and text:sub(1, 1):upper() .. text:sub(2) or text
end

--- A keyword's field in the class of options that a function's overload takes.
---@param options string?
---@param name string
---@return ddp.help.Item?
local function option_in(options, name)
  for _, field in ipairs(comments.classes[options] and comments.classes[options].fields or {}) do
    if field.name == name then
      return field
    end
  end
  return nil
end

---@param comment ddp.help.Comment
---@param names string[]? of the function's own parameters, if its line is not to be read for them
---@return ddp.help.Entry
function entries.of_comment(comment, names)
  local declared = names and table.concat(names, ",") or comment.code:match("function[^(]*%((.-)%)") or "..."
  local entry = { returns = comment.returns, text = comment.text, takes_keywords = false }
  entry.parameters = written_parameters(declared)
  entry.is_method = comment.code:find("^%s*function [%w_.]+:") ~= nil
  if entry.parameters[1] and entry.parameters[1].name == "self" then
    entry.is_method = true
    table.remove(entry.parameters, 1)
  end
  local name, written, rest = comments.signature(comment.text)
  local is_open = declared:find("%.%.%.$") ~= nil
  if name and written and rest and (is_open or name ~= "" and comment.code:find(name .. "(", 1, true)) then
    entry.parameters, entry.text = written_parameters(written), capitalised(rest)
    entry.takes_keywords = is_open and #entry.parameters > 0 and not written:find("%.%.%.$")
  end
  for _, parameter in ipairs(entry.parameters) do
    local noted = comment.parameters[parameter.name] or option_in(comment.options, parameter.name) or {}
    parameter.type, parameter.text = noted.type, noted.text
    parameter.is_optional = parameter.is_optional or (noted.is_optional and parameter.name ~= "...")
  end
  return entry
end

--- The function that was written, where a module holds the interceptor of its calls.
---@param fn function
---@return function
local function unwrapped(fn)
  for position = 1, introspection.library_file(fn) == "nn/method_calls.lua" and debug.getinfo(fn, "u").nups or 0 do
    local name, value = debug.getupvalue(fn, position)
    if name == "method" and type(value) == "function" then
      return unwrapped(value)
    end
  end
  return fn
end

---@param fn function
---@return string[]
local function parameter_names(fn)
  local info, names = debug.getinfo(fn, "u"), {}
  for position = 1, info.nparams do
    names[position] = debug.getlocal(fn, position) or ("argument" .. position)
  end
  names[#names + 1] = info.isvararg and "..." or nil
  return names
end

---@param fn function
---@return ddp.help.Entry
function entries.of_function(fn)
  fn = unwrapped(fn)
  local own, named = comments.above(fn), nil
  for _, name in ipairs(catalog.names_of[fn] or {}) do
    local operator = operators.declared[name:gsub("^ddp%.linalg%.", "linalg_"):match("[^.:]*$")]
    if operator and rawequal(rawget(operators, operator.name), fn) then
      return entries.of_operator(operator)
    end
    named = named or comments.named[name]
  end
  local entry = entries.of_comment(named or own, parameter_names(fn))
  entry.returns = #entry.returns > 0 and entry.returns or own.returns
  local info = debug.getinfo(fn, "S")
  if info.what ~= "C" and not introspection.library_file(fn) then
    entry.name = own.code:match("function%s+([%w_.:]+)") or own.code:match("([%w_.]+)%s*=%s*function")
    entry.place = info.source:find("^@") and ("%s:%d"):format(info.source:sub(2), info.linedefined) or nil
  end
  return entry
end

--- The class, from `made` upwards, that defines a field, and its value.
---@param made ddp.nn.Module?
---@param name string
---@return ddp.nn.Module?
---@return any
function entries.definer(made, name)
  while made and type(rawget(getmetatable(made).shared, name)) == "nil" do
    made = made.super
  end
  return made, made and made[name]
end

--- A method of a module class. An override without a text has that of the method that it overrides.
---@param made ddp.nn.Module?
---@param name string
---@return ddp.help.Entry?
function entries.of_method(made, name)
  local owner, method = entries.definer(made, name)
  if not owner or type(method) ~= "function" then
    return nil
  end
  local entry = entries.of_function(method)
  -- One that several layers share takes the layer first, and one that needs nothing of it takes nothing.
  local first = entry.parameters[1]
  if not entry.is_method and not entry.place and (not first or first.name == "layer") then
    entry.is_method, entry.parameters = true, { unpack(entry.parameters, 2) }
  end
  local inherited = entry.text == "" and not entry.place and entries.of_method(owner.super, name)
  entry.text = inherited and inherited.text or entry.text
  return entry
end

---@param method function in whose file to look
---@param name string of the class
---@return ddp.help.Comment?
local function comment_above_extend(method, name)
  for _, comment in ipairs(comments.around(method).list) do
    if comment.code:match("extend%s*%(?%s*[\"'](.-)[\"']") == name then
      return comment
    end
  end
  return nil
end

--- The comment above a class's `extend`. A user's is looked for in the files of its methods.
---@param made ddp.nn.Module
---@return ddp.help.Comment
local function class_comment(made)
  local is_library = catalog.names_of[made] ~= nil
  for _, value in pairs(getmetatable(made).shared) do
    local fn = type(value) == "function" and unwrapped(value)
    is_library = is_library or (fn and introspection.library_file(fn) ~= nil)
    local comment = fn and comment_above_extend(fn, made.class_name)
    if comment then
      return comment
    end
  end
  return is_library and comments.classes["ddp.nn." .. made.class_name] or comments.blank()
end

--- The constructor of a module class: the signature in its comment, or else that of its `init` or of its parent.
---@param made ddp.nn.Module
---@return ddp.help.Entry
function entries.of_class(made)
  local comment = class_comment(made)
  local entry, init = entries.of_comment(comment, { "..." }), rawget(getmetatable(made).shared, "init")
  if comments.signature(comment.text) ~= made.class_name then
    local has_init = type(init) == "function"
    entry = has_init and entries.of_function(init) or entries.of_class(made.super)
    local own_text = made.super and (has_init or made.super.super) and entry.text or ""
    entry.text = comment.text ~= "" and own_text ~= "" and comment.text .. "\n\n" .. own_text
      or comment.text .. own_text
  end
  entry.returns, entry.is_method, entry.name = {}, false, made.class_name
  return entry
end

--- The constructor of a class of optimisers or schedulers. A user's signature comes from its options or its `init`.
---@param made table
---@return ddp.help.Entry
local function of_optim_class(made)
  local names, is_optimizer = catalog.names_of[made], made.option_names ~= nil
  local entry = entries.of_comment(names and comments.named[names[1]] or comments.blank(), { "..." })
  if not names and is_optimizer then
    entry.parameters, entry.takes_keywords = { { name = "params" } }, true
    for position, name in ipairs(made.option_names) do
      local value = made.defaults[name]
      local default = type(value) == "table" and "{ " .. table.concat(value, ", ") .. " }" or errors.describe(value)
      entry.parameters[1 + position] = { name = name, default = default, is_optional = true }
    end
    table.insert(entry.parameters, { name = "skip_nonfinite", default = "false", is_optional = true })
  elseif not names then
    entry = rawget(made, "init") and entries.of_function(made.init) or of_optim_class(made.super)
  end
  for _, method in next, not names and made or {} do
    local comment = type(method) == "function" and comment_above_extend(method, made.class_name)
    entry.text = comment and comment.text or entry.text
  end
  entry.returns = { { type = is_optimizer and "ddp.optim.Optimizer" or "ddp.optim.LRScheduler" } }
  entry.is_method, entry.name = false, made.class_name
  return entry
end

--- The entry of anything that can be called, other than a module.
---@param value any
---@return ddp.help.Entry?
function entries.of(value)
  if class.is_class(value) then
    return entries.of_class(value)
  elseif optim_class.is_class(value) then
    return of_optim_class(value)
  end
  local fn = type(value) == "table" and introspection.metafield(value, "__call") or value
  if type(fn) ~= "function" then
    return nil
  end
  local entry = entries.of_function(fn)
  if not rawequal(fn, value) and not entry.is_method and not entry.takes_keywords then
    table.remove(entry.parameters, entry.parameters[1] and entry.parameters[1].name ~= "..." and 1 or nil)
  end
  return entry
end

--- The methods of one of the library's plain classes, such as ddp.data.Loader, with those that it inherits.
---@param comment ddp.help.Comment?
---@return table<string, ddp.help.Entry>
function entries.methods_of(comment)
  local methods = comment and entries.methods_of(comments.classes[comment.parent]) or {}
  for name, method in pairs(comment and comment.methods or {}) do
    local entry = entries.of_comment(method)
    entry.text = entry.text == "" and methods[name] and methods[name].text or entry.text
    methods[name] = entry
  end
  return methods
end

--- The library's classes that a user can obtain: what public functions take and return, and so on from there.
---@return table<string, ddp.help.Comment>
function entries.public_classes()
  local found = {}
  local function visit(items)
    for _, item in pairs(items) do
      for name in (item.type or ""):gmatch("ddp%.[%w_.]+") do
        local comment = comments.classes[name]
        if comment and not found[name] then
          found[name] = comment
          visit({ { type = comment.parent } })
          for _, method in pairs(comment.methods) do
            visit(method.returns)
          end
        end
      end
    end
  end
  visit({ { type = "ddp.nn.Module ddp.dist.Work ddp.autograd.Context" } })
  for _, value in pairs(catalog.values) do
    local entry = entries.of(value)
    visit(entry and entry.returns or {})
    visit(entry and entry.parameters or {})
  end
  return found
end

--- How an entry is called under one of its names, such as `x:sum(dim?, keepdim = false)`.
---@param name string
---@param entry ddp.help.Entry
---@return string
function entries.call(name, entry)
  local parts = {}
  for position = name:find("^x:") and 2 or 1, #entry.parameters do
    local parameter = entry.parameters[position]
    local default = parameter.default and " = " .. parameter.default
    local mark = (parameter.is_optional and not default and "?" or "") .. (parameter.is_spread and "..." or "")
    parts[#parts + 1] = parameter.name .. mark .. (default or "")
  end
  return ("%s(%s)"):format(name, table.concat(parts, ", "))
end

return entries
