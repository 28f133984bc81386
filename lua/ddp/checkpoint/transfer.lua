--- Brings the values of a file's tensors from rank 0, which has mapped the file, to where each rank wants them.
---
--- Until then a rank has a *placeholder* for each: a tensor on "meta" with its shape and dtype. Values travel a piece
--- at a time, straight into their targets, so a rank needs no memory beyond what it keeps of them.
local call_site = require("ddp.internal.call_site")
local codec = require("ddp.checkpoint.codec")
local ddp = require("ddp")
local handle = require("ddp.internal.handle")
local host_collectives = require("ddp.dist.host_collectives")
local operators = require("ddp.internal.operators")

---@class ddp.checkpoint.Request
---@field from ddp.Tensor a placeholder
---@field into ddp.Tensor of its shape, and of any dtype, device and split

---@class ddp.checkpoint.Transfer
---@field placeholders table<string, ddp.Tensor> by the name in the file
---@field private call string
---@field private mapped table<string, ddp.Tensor> empty on all ranks but the first
---@field private sources table<ddp.Tensor, string> of each placeholder: a divisor and the names to add up, with tabs
local Transfer = {}
Transfer.__index = Transfer

--- A tensor's dtype and shape, as in "float32:2,3".
---@param tensor ddp.Tensor
---@return string
function Transfer.form_of(tensor)
  return tensor.dtype .. ":" .. table.concat(tensor.shape, ",")
end

--- The inverse of `form_of`, which ignores what follows the form.
---@param form string
---@return string dtype
---@return integer[] shape
function Transfer.parse_form(form)
  local dtype, sizes = form:match("^(%w+):([%d,]*)")
  local shape = {}
  for size in sizes:gmatch("%d+") do
    shape[#shape + 1] = tonumber(size)
  end
  return dtype, shape
end

--- A collective.
---@param call string
---@param mapped table<string, ddp.Tensor>
---@return ddp.checkpoint.Transfer
function Transfer.new(call, mapped)
  local self, lines = { call = call, mapped = mapped, placeholders = {}, sources = {} }, {}
  for position, name in ipairs(codec.sorted_keys(mapped)) do
    lines[position] = name .. "\t" .. Transfer.form_of(mapped[name]) .. "\n"
  end
  for name, form in host_collectives.broadcast_text(call, table.concat(lines), 0):gmatch("([^\t]*)\t([^\n]*)\n") do
    local dtype, shape = Transfer.parse_form(form)
    local placeholder = ddp.empty(shape, { dtype = dtype, device = "meta" })
    self.placeholders[name], self.sources[placeholder] = placeholder, "1\t" .. name
  end
  return setmetatable(self, Transfer)
end

--- A placeholder for the sum of some of the file's tensors, divided by `count`.
---@param terms ddp.Tensor[] their placeholders
---@param count integer
---@return ddp.Tensor
function Transfer:mean(terms, count)
  local words, mean = { count }, ddp.empty_like(terms[1])
  for position, term in ipairs(terms) do
    words[position + 1] = self.sources[term]:match("\t(.*)")
  end
  self.sources[mean] = table.concat(words, "\t")
  return mean
end

--- The sources that any rank wants, in one order. Most are rank 0's too, and only the others are gathered.
---@private
---@param targets table<string, ddp.Tensor[]> this rank's, by source
---@return string[]
function Transfer:wanted_by_any(targets)
  local own, is_wanted, further = codec.sorted_keys(targets), {}, {}
  for source in host_collectives.broadcast_text(self.call, table.concat(own, "\n"), 0):gmatch("[^\n]+") do
    is_wanted[source] = true
  end
  for _, source in ipairs(own) do
    further[#further + 1] = not is_wanted[source] and source or nil
  end
  for _, text in ipairs(host_collectives.gather_texts(self.call, table.concat(further, "\n"))) do
    for source in text:gmatch("[^\n]+") do
      is_wanted[source] = true
    end
  end
  return codec.sorted_keys(is_wanted)
end

--- A collective, in which each rank has its own requests.
---@param requests ddp.checkpoint.Request[]
function Transfer:fill(requests)
  local targets = {}
  for _, request in ipairs(requests) do
    local source = self.sources[request.from]
    targets[source] = targets[source] or {}
    table.insert(targets[source], request.into)
  end
  for _, source in ipairs(self:wanted_by_any(targets)) do
    local divisor, first = source:match("^(%d+)\t([^\t]*)")
    local terms = {}
    for name in source:gmatch("\t([^\t]*)") do
      terms[#terms + 1] = self.mapped[name]
    end
    local form = self.placeholders[first]
    call_site.run(operators.receive_saved, form, terms[1] and terms, tonumber(divisor), targets[source])
  end
end

--- Lets go of the file, whose space on the disk would otherwise outlast its replacement until a collection.
function Transfer:close()
  for _, tensor in pairs(self.mapped) do
    handle.free(tensor)
  end
end

return Transfer
