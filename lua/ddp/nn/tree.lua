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

--- A module's own members of one kind, each once.
---@param record ddp.nn.Record
---@param kind ddp.nn.Kind
---@return any[] values
---@return string[] names
function tree.own(record, kind)
  local values, names, seen = {}, {}, {}
  for _, member in ipairs(registry.members(record)) do
    if member.kind == kind and not seen[member.value] then
      values[#values + 1], names[#names + 1], seen[member.value] = member.value, member.name, true
    end
  end
  return values, names
end

--- All parameters or all buffers. A tied one comes once, under its first name.
---@param root ddp.nn.Record
---@param kind "parameter"|"buffer"
---@return ddp.Tensor[] tensors
---@return string[] names
function tree.tensors(root, kind)
  local tensors, names, seen = {}, {}, {}
  tree.traverse(root, function(_, prefix, members)
    for _, member in ipairs(members) do
      if member.kind == kind and not seen[member.value.id] then
        tensors[#tensors + 1], names[#names + 1], seen[member.value.id] = member.value, prefix .. member.name, true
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
