--- Traverses a module and those below it, in PyTorch's order: a module's own tensors come before its children's.
local errors = require("ddp.internal.errors")
local registry = require("ddp.nn.registry")
local unwind = require("ddp.internal.unwind")

local tree = {}

--- The record of the module whose method `subject` was called.
---@param module any
---@param subject string
---@return ddp.nn.Record
function tree.record(module, subject)
  local record = registry.record_of(module)
  if not record then
    errors.raise("%s is a method of modules: call it with a colon, as in model:%s(...)", subject, subject)
  end
  return record --[[@as ddp.nn.Record]]
end

--- Calls `visit` on each module, parents first. With `every_name`, a shared module is visited under each of its names.
---@param root ddp.nn.Record
---@param visit fun(record: ddp.nn.Record, prefix: string, members: ddp.nn.Member[])
---@param every_name boolean?
function tree.traverse(root, visit, every_name)
  local closed = {}
  local function descend(record, prefix)
    closed[record] = true
    local members = registry.members(record)
    visit(record, prefix, members)
    for _, member in ipairs(members) do
      local child = member.kind == "module" and registry.record_of(member.value)
      if child and not closed[child] then
        descend(child, prefix .. member.name .. ".")
      end
    end
    closed[record] = not every_name
  end
  descend(root, "")
end

--- Where a module keeps a member or a field. A member's name leads through plain tables, and counts positions from 0.
---@param record ddp.nn.Record
---@param name string
---@return table holder
---@return string|integer key
function tree.slot(record, name)
  local holder, key
  for part in name:gmatch("[^.]+") do
    local outer = holder and holder[key]
    local position = part:find("^%d+$") and part + 1
    local is_numbered = position and rawget(outer or record.module, position) ~= nil
    holder, key = outer or is_numbered and record.module or record.fields, is_numbered and position or part
  end
  return holder, key
end

--- A member as the module's methods now see it: under functional_call, another tensor may stand in for it.
---@param record ddp.nn.Record
---@param member ddp.nn.Member
---@return any
function tree.seen_value(record, member)
  return next(registry.displaced) and rawget(tree.slot(record, member.name)) or member.value
end

--- The member with a state-dict name, and the module that holds it.
---@param root ddp.nn.Record
---@param name string
---@return ddp.nn.Member?
---@return ddp.nn.Record?
function tree.member_at(root, name)
  for _, member in ipairs(registry.members(root)) do
    if member.name == name then
      return member, root
    elseif member.kind == "module" and name:sub(1, #member.name + 1) == member.name .. "." then
      return tree.member_at(member.value[registry.RECORD], name:sub(#member.name + 2))
    end
  end
  return nil
end

--- The module with such a name, which is "" for the root.
---@param root ddp.nn.Record
---@param name string
---@return ddp.nn.Record?
function tree.module_at(root, name)
  local member = tree.member_at(root, name)
  return name == "" and root or member and registry.record_of(member.value)
end

--- Puts a module in the place of one of a module's own children.
---@param record ddp.nn.Record
---@param name string
---@param replacement ddp.nn.Module
function tree.replace_child(record, name, replacement)
  local holder, key = tree.slot(record, name)
  holder = holder == record.fields and record.module or holder
  holder[key] = replacement
  registry.members(record)
end

--- A module's own members of one kind, each once.
---@param record ddp.nn.Record
---@param kind ddp.nn.Kind
---@param as_seen boolean? gives stand-ins in the place of the members
---@return any[] values
---@return string[] names
function tree.own(record, kind, as_seen)
  local values, names, seen = {}, {}, {}
  for _, member in ipairs(registry.members(record)) do
    if member.kind == kind and not seen[member.value] then
      values[#values + 1] = as_seen and tree.seen_value(record, member) or member.value
      names[#names + 1], seen[member.value] = member.name, true
    end
  end
  return values, names
end

--- All parameters or all buffers. A tied one comes once, under its first name.
---@param root ddp.nn.Record
---@param kind "parameter"|"buffer"
---@param as_seen boolean? gives stand-ins in the place of the members
---@return ddp.Tensor[] tensors
---@return string[] names
function tree.tensors(root, kind, as_seen)
  local tensors, names, seen = {}, {}, {}
  tree.traverse(root, function(record, prefix, members)
    for _, member in ipairs(members) do
      if member.kind == kind and not seen[member.value.id] then
        tensors[#tensors + 1] = as_seen and tree.seen_value(record, member) or member.value
        names[#names + 1], seen[member.value.id] = prefix .. member.name, true
      end
    end
  end)
  return tensors, names
end

--- All modules, each once, starting with the root, whose name is "".
---@param root ddp.nn.Record
---@return ddp.nn.Module[] modules
---@return string[] names
function tree.modules(root)
  local modules, names = {}, {}
  tree.traverse(root, function(record, prefix)
    modules[#modules + 1], names[#names + 1] = record.module, prefix:sub(1, -2)
  end)
  return modules, names
end

--- Calls `visit` on each module once, children first.
---@param root ddp.nn.Record
---@param visit fun(module: ddp.nn.Module)
function tree.traverse_bottom_up(root, visit)
  local seen = {}
  local function descend(record)
    if not seen[record] then
      seen[record] = true
      for _, child in ipairs((tree.own(record, "module"))) do
        descend(registry.record_of(child))
      end
      visit(record.module)
    end
  end
  descend(root)
end

--- The modules that `for_children` is now inside.
local visiting = {}

--- Calls `visit` on each child, for a method that recurses through overrides. A child may hold its parent.
---@param record ddp.nn.Record
---@param visit fun(child: ddp.nn.Module)
function tree.for_children(record, visit)
  visiting[record] = true
  local succeeded, problem = xpcall(function()
    for _, child in ipairs((tree.own(record, "module"))) do
      if not visiting[registry.record_of(child)] then
        visit(child)
      end
    end
  end, unwind.note)
  visiting[record] = nil
  if not succeeded then
    unwind.resume(problem)
  end
end

return tree
