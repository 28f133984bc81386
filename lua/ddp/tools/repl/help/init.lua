--- The pages that `help(value)` prints. Making one runs none of the user's code and no collective.
local catalog = require("ddp.tools.repl.help.catalog")
local class = require("ddp.nn.class")
local comments = require("ddp.tools.repl.help.comments")
local entries = require("ddp.tools.repl.help.entries")
local errors = require("ddp.internal.errors")
local handle = require("ddp.internal.handle")
local introspection = require("ddp.tools.repl.introspection")
local layout = require("ddp.tools.repl.help.layout")
local optim_class = require("ddp.optim.class")
local tensor_methods = require("ddp.tensor")

local help = {}

local Module = catalog.values["nn.Module"]

local OVERVIEW = [[
help(value) describes a function, a layer, a model, a tensor or a table:

  help(F.conv2d)    help(nn.Linear)    help(model.forward)    help("softmax")

%s

PyTorch's names mean what they mean there, but dimensions, indices and class
labels count from 1. Ranks count from 0. In a signature, `name?` may be left out
and `name...` is a list that may be spelled out. Arguments may be given by name,
in a last table: x:sum({ dim = 2, keepdim = true }).]]

--- Joins the parts that are there, with a blank line between them.
---@param ... string|false|nil
---@return string
local function page(...)
  local parts = {}
  for position = 1, select("#", ...) do
    local part = select(position, ...)
    parts[#parts + 1] = part and part:find("%S") and part or nil
  end
  return table.concat(parts, "\n\n")
end

---@param title string
---@param lines string[]
---@return string|false
local function section(title, lines)
  return #lines > 0 and title .. ":\n" .. table.concat(lines, "\n")
end

---@param entry ddp.help.Entry
---@return string
local function remarks(entry)
  local lines = {}
  for _, item in ipairs(entry.parameters) do
    lines[#lines + 1] = item.text and layout.words(item.name .. ": " .. item.text, "  ", "    ") or nil
  end
  for _, item in ipairs(entry.returns) do
    local said = item.text and ("Returns%s: %s"):format(item.name and " " .. item.name or "", item.text)
    lines[#lines + 1] = said and layout.words(said, "  ", "    ") or nil
  end
  return table.concat(lines, "\n")
end

---@param names string[]
---@param entry ddp.help.Entry
---@return string
local function entry_page(names, entry)
  local calls = {}
  for position, name in ipairs(names) do
    calls[position] = layout.call(entries.call(name, entry), "")
  end
  local place = entry.place and ("  Defined at %s."):format(entry.place)
  return page(table.concat(calls, "\n"), layout.prose(entry.text, "  "), remarks(entry), place)
end

---@param methods table<string, ddp.help.Entry>
---@return string|false
local function methods_section(methods)
  local lines = {}
  for _, name in ipairs(introspection.names(methods)) do
    local entry = methods[name]
    lines[#lines + 1] = layout.call(entries.call((entry.is_method and ":" or ".") .. name, entry), "  ")
    lines[#lines + 1] = entry.text ~= "" and layout.prose(entry.text, "      ") or nil
    lines[#lines + 1] = remarks(entry) ~= "" and "    " .. remarks(entry):gsub("\n", "\n    ") or nil
  end
  return section("Methods", lines)
end

---@param fields ddp.help.Item[]
---@return string|false
local function fields_section(fields)
  local rows = {}
  for _, field in ipairs(fields) do
    rows[#rows + 1] = field.text and field.name:find("^%a") and { field.name, field.text } or nil
  end
  return #rows > 0 and "Fields:\n" .. layout.listing(rows)
end

--- A constructor's page goes on with the fields and methods of what it makes.
---@param names string[]
---@param entry ddp.help.Entry
---@return string
local function function_page(names, entry)
  local made = entry.returns[1] and entry.returns[1].type ~= "ddp.Tensor" and comments.classes[entry.returns[1].type]
  if not made or made.class == "ddp.nn.Module" then
    return entry_page(names, entry)
  end
  local is_module = made.parent == "ddp.nn.Module"
  local methods = entries.methods_of(is_module and { methods = made.methods } --[[@as any]] or made)
  local shared = entry.text ~= made.text and made.class:find("^ddp%.optim") and layout.prose(made.text, "  ")
  return page(entry_page(names, entry), shared, fields_section(made.fields), methods_section(methods))
end

---@param made ddp.nn.Module
---@return string
local function class_page(made)
  local methods, common = {}, {}
  for _, name in ipairs(introspection.names(getmetatable(made).shared)) do
    local entry = name ~= "init" and not name:find("^_") and entries.of_method(made, name)
    if entry and made ~= Module and (name == "extra_repr" or entries.definer(made, name) == Module) then
      common[#common + 1] = name
    else
      methods[name] = entry or nil
    end
  end
  return page(
    entry_page(catalog.names_of[made] or { made.class_name }, entries.of_class(made)),
    methods_section(methods),
    #common > 0 and "From nn.Module:\n" .. layout.words(table.concat(common, " "), "  ")
  )
end

---@param tensor ddp.Tensor
---@return string
local function tensor_text(tensor)
  return tensor.impl == nil and "freed tensor"
    or ("%s tensor {%s} on %s"):format(tensor.dtype, table.concat(tensor.shape, ", "), tensor.device)
end

---@param tensor ddp.Tensor?
---@return string
local function tensor_page(tensor)
  local comment = comments.classes["ddp.Tensor"]
  return page(
    tensor and "A " .. tensor_text(tensor),
    layout.prose(comment.text, "  "),
    fields_section(comment.fields),
    'Methods, as in help("sum"):\n' .. layout.words(table.concat(introspection.names(tensor_methods), " "), "  ")
  )
end

--- The text that opens the file of a loaded module.
---@param value table
---@return string
local function module_text(value)
  for name, loaded in pairs(package.loaded) do
    if rawequal(loaded, value) and type(name) == "string" then
      local stem = name:gsub("^ddp%.?", ""):gsub("%.", "/")
      local file = catalog.names_of[value]
        and (comments.library[stem .. ".lua"] or comments.library[(stem .. "/init.lua"):gsub("^/", "")])
      local path = not file and package.searchpath(name, package.path)
      return file and file.head or path and comments.of_path(path).head or ""
    end
  end
  return rawequal(value, catalog.values.F) and "The layers and losses as functions: ddp.nn.functional." or ""
end

--- One line on a value, for a listing.
---@param value any
---@return string
local function summary(value)
  local record = introspection.record_of(value)
  local entry = not record and entries.of(value)
  if entry then
    return entry.text ~= "" and entry.text or entries.call("", entry)
  elseif record or handle.is_tensor(value) then
    return record and record.class.class_name or tensor_text(value)
  elseif type(value) == "table" then
    local text = module_text(value)
    return text ~= "" and text or "a table"
  end
  return (type(value) == "cdata" or type(value) == "userdata") and type(value) or errors.describe(value)
end

---@param value table
---@return string
local function table_page(value)
  local names, rows = catalog.names_of[value], {}
  for _, key in ipairs(introspection.names(value)) do
    local member = introspection.get(value, key)
    local is_shown = not key:find("^_") and (not names or catalog.names_of[member])
    rows[#rows + 1] = is_shown and { key, summary(member) } or nil
  end
  local title = names and names[1] or #value > 0 and ("A list of %d"):format(#value) or "A table"
  return page(title, layout.prose(module_text(value), "  "), layout.listing(rows))
end

---@param value table a module or its wrapper
---@param record ddp.nn.Record
---@return string
local function instance_page(value, record)
  local rows = {}
  for position, child in ipairs(record.module) do
    rows[position] = { ("[%d]"):format(position), summary(child) }
  end
  for _, name in ipairs(record.order) do
    local kind = record.kinds[name]
    rows[#rows + 1] = kind ~= "table" and { name, kind .. ": " .. summary(record.fields[name]) } or nil
  end
  local wrapper = not rawequal(value, record.module)
    and entries.methods_of({ methods = comments.classes["ddp.nn.DDP"].methods } --[[@as any]])
  return page(
    class_page(record.class),
    wrapper and "From nn.DDP:\n" .. layout.words("module " .. table.concat(introspection.names(wrapper), " "), "  "),
    #rows > 0 and "This one holds:\n" .. layout.listing(rows)
  )
end

--- The page of a loader or another of the library's objects: that of its constructor, if it has one.
---@param object table
---@return string?
local function object_page(object)
  local methods, made = introspection.sources(object)[2], nil
  for _, method in next, methods or {} do
    made = made or type(method) == "function" and introspection.library_file(method) and comments.above(method).owner
  end
  if not made then
    return nil
  end
  for _, name in ipairs(catalog.names) do
    local entry = entries.of(catalog.values[name])
    local result = entry and entry.returns[1] and entry.returns[1].type
    if entry and result == made.class then
      return function_page({ name }, entry)
    end
  end
  return page(
    made.class,
    layout.prose(made.text, "  "),
    fields_section(made.fields),
    methods_section(entries.methods_of(made))
  )
end

--- What the library calls a method, such as "Module:train".
---@param fn function
---@return string?
local function method_name(fn)
  local owner = introspection.library_file(fn) and comments.above(fn).owner
  return owner and owner.class:match("[^.]*$") .. comments.above(fn).code:match(":[%w_]+") or nil
end

--- A function's page. A layer's method is looked for in the classes, since its text may be inherited.
---@param fn function
---@return string
local function callable_page(fn)
  local entry = assert(entries.of(fn))
  for _, name in ipairs(not catalog.names_of[fn] and not entry.place and catalog.names or {}) do
    local made = catalog.values[name]
    for _, key in ipairs(class.is_class(made) and introspection.names(made) or {}) do
      local owner = rawequal(made[key], fn) and entries.definer(made, key)
      local method = owner and (key == "init" and entries.of_class(made) or entries.of_method(made, key))
      if owner and method then
        return entry_page({ owner.class_name .. ((method.is_method or key == "init") and ":" or ".") .. key }, method)
      end
    end
  end
  if rawequal(fn, Module.extend) then
    entry.is_method = table.remove(entry.parameters, 1) ~= nil
    return entry_page({ "Module:extend" }, entry)
  end
  local name = entry.name or method_name(fn) or entry.is_method and "self:method" or "function"
  local is_builtin = debug.getinfo(fn, "S").what == "C"
  entry.text = is_builtin and "A function of Lua itself, or one written in C." or entry.text
  return function_page(catalog.names_of[fn] or { name }, entry)
end

---@param value any
---@return string
local function value_page(value)
  local record = introspection.record_of(value)
  if handle.is_tensor(value) then
    return tensor_page(value)
  elseif class.is_class(value) then
    return class_page(value)
  elseif record then
    return instance_page(value, record)
  elseif type(value) == "function" then
    return callable_page(value)
  elseif type(value) ~= "table" then
    return type(value) == "nil" and 'That is nil. To search for a name, quote it: help("conv")'
      or ("A %s: %s"):format(type(value), summary(value))
  end
  for _, made in ipairs({ value, debug.getmetatable(value) }) do
    if optim_class.is_class(made) then
      return function_page(catalog.names_of[made] or { made.class_name }, assert(entries.of(made)))
    end
  end
  local entry = entries.of(value)
  return object_page(value)
    or page(entry and entry_page(catalog.names_of[value] or { "call" }, entry), table_page(value))
end

--- The value of a dotted name, from a public name or a global.
---@param name string
---@return any
local function follow(name)
  local owner, key = name:match("^(.+)[.:]([^.:]+)$")
  if catalog.values[name] or not owner then
    return catalog.values[name] or catalog.values["nn." .. name]
  end
  local value = (owner == "Tensor" or owner == "ddp.Tensor" or owner == "x") and tensor_methods or follow(owner)
  return introspection.get(value, key)
end

--- The methods of that name in the library's classes.
---@param wanted string such as "step" or "Optimizer:step"
---@return string[] pages
local function method_pages(wanted)
  local pages, owner, key = {}, wanted:match("([%w_]-)[.:]?([%w_]+)$")
  local entry = owner ~= "" and entries.of(follow(wanted:match("^(.*)[.:]") or ""))
  local result = entry and entry.returns[1] and entry.returns[1].type
  for _, name in ipairs(introspection.names(entries.public_classes())) do
    local short, method = name:match("[^.]*$"), comments.classes[name].methods[key]
    if method and (result == name or owner == short or owner == "") then
      pages[#pages + 1] = entry_page({ short .. ":" .. key }, entries.of_comment(method))
    end
  end
  return pages
end

---@param name string
---@return string
local function name_page(name)
  if name == "Tensor" or name == "ddp.Tensor" then
    return tensor_page(nil)
  end
  local pages, seen = {}, {}
  local is_bare = not name:find("[.:]")
  for _, public in ipairs(catalog.names) do
    local value = catalog.values[public]
    if not seen[value] and (public == name or is_bare and public:match("[^.:]*$") == name) then
      pages[#pages + 1], seen[value] = value_page(value), true
    end
  end
  if #pages == 0 and follow(name) then
    return value_page(follow(name))
  end
  pages = #pages > 0 and pages or name:find("[%w_]$") and method_pages(name) or pages
  if #pages > 0 then
    return table.concat(pages, "\n\n")
  end
  local rows = {}
  for position, near in ipairs(catalog.near(name)) do
    rows[position] = { near, summary(catalog.values[near]) }
  end
  local advice = #rows > 0 and "Similar names:\n" .. layout.listing(rows) or "help() lists the modules."
  return ("Nothing is named %s. %s"):format(summary(name), advice)
end

--- The help on a value, or on the name in a string; without an argument, an overview.
---@param ... any
---@return string
function help.text(...)
  local value = ...
  if select("#", ...) > 0 then
    return type(value) == "string" and name_page(value) or value_page(value)
  end
  local rows = {}
  for _, name in ipairs(catalog.names) do
    rows[#rows + 1] = catalog.is_namespace(catalog.values[name]) and { name, summary(catalog.values[name]) } or nil
  end
  table.sort(rows, function(first, second)
    return first[1] < second[1]
  end)
  return OVERVIEW:format(layout.listing(rows))
end

return help
