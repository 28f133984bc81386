--- Runs a model without changing it.
---
--- For the dry run, every tensor that the model leads to is swapped for a copy, and its modules leave their wrapper.
--- Afterwards all their tables get their old entries back. The model's own tensors are never written, so graphs that
--- saved them stay valid, and the replica check sees nothing. The copy of a split tensor is whole.
local TableSnapshot = require("ddp.internal.table_snapshot")
local handle = require("ddp.internal.handle")
local init_snapshot = require("ddp.nn.init_snapshot")
local lists = require("ddp.tensor.lists")
local operators = require("ddp.internal.operators")
local random = require("ddp.internal.random")
local registry = require("ddp.nn.registry")
local unwind = require("ddp.internal.unwind")

---@param tensor ddp.Tensor
---@param subject string
---@return ddp.Tensor
local function copy_of(tensor, subject)
  local copy, options = lists.whole(tensor, subject):detach():clone(), registry.buffer_options(tensor)
  if tensor.is_parameter then
    return operators._make_parameter(copy, tensor.requires_grad)
  elseif options then
    registry.mark_buffer(copy, options, registry.kind_of(tensor) == "buffer")
  end
  return copy
end

---@param subject string
---@param roots table
---@param snapshot ddp.TableSnapshot
local function swap_in_copies(subject, roots, snapshot)
  local waiting, records, copies, places = { roots }, {}, {}, {}
  local function open(source)
    if not snapshot.copies[source] then
      snapshot:add(source)
      waiting[#waiting + 1] = source
    end
  end
  while waiting[1] do
    local source = table.remove(waiting)
    for key, value in next, source do
      local is_module, record = pcall(registry.record_of, value)
      if handle.is_tensor(value) and value.impl ~= nil then
        places[#places + 1] = { source = source, key = key, tensor = value }
      elseif is_module and record and not snapshot.copies[record] then
        snapshot:add(record, record.order, record.kinds, record.members, record.hooks)
        records[#records + 1], record.wrapper = record, nil
        open(record.fields)
        open(record.module)
      elseif key ~= registry.RECORD and not (is_module and record) and init_snapshot.is_state_table(value) then
        open(value)
      end
    end
  end
  -- Copying a split tensor is a collective, and the order in which tensors were made is the same on all ranks.
  table.sort(places, function(first, second)
    return first.tensor.id < second.tensor.id
  end)
  for _, place in ipairs(places) do
    local id = place.tensor.id
    copies[id] = copies[id] or copy_of(place.tensor, subject)
    rawset(place.source, place.key, copies[id])
  end
  for _, record in ipairs(records) do
    registry.refresh(record)
  end
end

--- Calls `fn` on a model and its inputs, and then undoes what happened to them and to the random state.
---@param subject string what the user called
---@param fn fun(...: any): any
---@param ... any
---@return any
return function(subject, fn, ...)
  local snapshot, stream, values, count = TableSnapshot.new(), random.save(), { ... }, select("#", ...)
  local function restore()
    snapshot:restore()
    random.restore(stream)
  end
  return unwind.finally(restore, nil, function()
    swap_in_copies(subject, values, snapshot)
    return fn(unpack(values, 1, count))
  end)
end
