--- Collectives in which each rank sends a tensor of its own to every rank. A first call tells the shapes.
local arguments = require("ddp.internal.arguments")
local call_site = require("ddp.internal.call_site")
local checks = require("ddp.internal.checks")
local errors = require("ddp.internal.errors")
local groups = require("ddp.dist.groups")
local handle = require("ddp.internal.handle")
local host_collectives = require("ddp.dist.host_collectives")
local mode = require("ddp.autograd.mode")
local operators = require("ddp.internal.operators")
local split = require("ddp.dist.split")
local work = require("ddp.dist.work")

local all_to_all = {}

---@alias ddp.dist.Form { shape: integer[], dtype: string }

---@param tensor ddp.Tensor
---@param rows integer? in place of its own
---@return ddp.dist.Form
local function form_of(tensor, rows)
  local shape = {}
  for dim = 1, tensor:dim() do
    shape[dim] = dim == 1 and rows or tensor:size(dim)
  end
  return { shape = shape, dtype = tensor.dtype }
end

---@param form ddp.dist.Form
---@return string
local function form_text(form)
  return ("%s {%s}"):format(form.dtype, table.concat(form.shape, ", "))
end

---@param forms ddp.dist.Form[]
---@return integer[]
local function counts_of(forms)
  local counts = {}
  for position, form in ipairs(forms) do
    counts[position] = 1
    for _, size in ipairs(form.shape) do
      counts[position] = counts[position] * size
    end
  end
  return counts
end

---@param subject string
---@param id integer the group's
---@param flat ddp.Tensor
---@param sent ddp.dist.Form[]
---@return ddp.dist.Form[] received
local function swap_forms(subject, id, flat, sent)
  local sizes, received = {}, {}
  for _, form in ipairs(sent) do
    table.move(form.shape, 1, #form.shape, #sizes + 1, sizes)
    sizes[#sizes + 1] = -1
  end
  for position, shape in ipairs(call_site.run(operators.swap_shapes, flat, sizes, id, subject):tolist()) do
    while shape[#shape] == -1 do
      shape[#shape] = nil
    end
    received[position] = { shape = shape, dtype = flat.dtype }
  end
  return received
end

--- Raises on all ranks if any is sent something else than it expects.
---@param subject string
---@param group ddp.dist.Group?
---@param received ddp.dist.Form[]
---@param expected ddp.dist.Form[]
local function require_expected(subject, group, received, expected)
  local id, own = groups.id(subject, group), { site = errors.call_site() or "" }
  for position = #received, 1, -1 do
    local sent, wanted = form_text(received[position]), form_text(expected[position])
    if sent ~= wanted then
      own.sender, own.sent, own.wanted = position, sent, wanted
    end
  end
  if host_collectives.combine(subject .. " into outputs", "DDP_MAX", own.sender or 0, id) == 0 then
    return
  end
  local reports = host_collectives.gather_values(subject, own, id)
  for position, report in ipairs(reports) do
    if report.sender then
      local sender, receiver = groups.member(group, report.sender), groups.member(group, position)
      errors.raise(
        "%s: ranks disagree on what rank %d sends to rank %d:\n  rank %d  sends %s   %s\n  rank %d  expects %s   %s",
        subject,
        sender,
        receiver,
        sender,
        report.sent,
        reports[report.sender].site,
        receiver,
        report.wanted,
        report.site
      )
    end
  end
end

---@param subject string
---@param group ddp.dist.Group?
---@param flat ddp.Tensor all that this rank sends
---@param sent ddp.dist.Form[]
---@param expected ddp.dist.Form[]?
---@param is_async boolean
---@return ddp.Tensor flat all that it receives
---@return ddp.dist.Form[] received
local function exchange(subject, group, flat, sent, expected, is_async)
  local id = groups.id(subject, group)
  local received = swap_forms(subject, id, flat, sent)
  if expected then
    require_expected(subject, group, received, expected)
  end
  return call_site.run(operators._all_to_all, flat, counts_of(sent), counts_of(received), id, subject, is_async),
    received
end

---@param buffer ddp.Tensor
---@param values ddp.Tensor
local function fill(buffer, values)
  if operators.prepare_to_receive(buffer) then
    buffer:copy_(values)
  else
    mode.no_grad(buffer.copy_, buffer, values)
  end
end

---@param name string
---@param list any
---@param size integer
---@return ddp.Tensor[] tensors
---@return ddp.dist.Form[] forms
local function checked_list(name, list, size)
  local check, tensors, forms = checks("all_to_all"), {}, {}
  local expected = ("a list of %d tensors, one for each rank"):format(size)
  if handle.is_tensor(list) then
    errors.raise("all_to_all: %s must be %s; all_to_all_single shares out one tensor's rows", name, expected)
  end
  check:that(name, list, type(list) == "table" and #list == size, expected)
  for position = 1, size do
    local tensor = split.share_if_split(check:tensor(("%s[%d]"):format(name, position), list[position]))
    tensors[position], forms[position] = tensor, form_of(tensor)
    if tensor.dtype ~= tensors[1].dtype then
      errors.raise("all_to_all: %s holds both %s and %s; give all one dtype", name, tensors[1].dtype, tensor.dtype)
    end
  end
  return tensors, forms
end

--- all_to_all(output_tensor_list?, input_tensor_list, group?, async = false): sends each rank its tensor of the list,
--- rank 0's first, and returns the list of what the ranks have sent here. Shapes may differ. Given two lists, it fills
--- the first.
---@param ... any
---@return any list
function all_to_all.all_to_all(...)
  local names = { "output_tensor_list", "input_tensor_list", "group", "async" }
  local outputs, inputs, group, async = arguments.parse("all_to_all", names, ...)
  if inputs == nil or (group == nil and groups.is_group(inputs)) then
    outputs, inputs, group = nil, outputs, group or inputs
  end
  return work.run("all_to_all", async, function(is_async)
    local size = groups.size(groups.checked("all_to_all", group))
    local pieces, sent = checked_list(names[2], inputs, size)
    local buffers, expected
    if outputs ~= nil then
      buffers, expected = checked_list(names[1], outputs, size)
    end
    for position, tensor in ipairs(pieces) do
      pieces[position] = tensor:reshape({ tensor:numel() })
    end
    local flat, received =
      exchange("all_to_all", group, operators.cat(pieces), sent, expected, is_async and not buffers)
    local function parts()
      local list = flat:split(counts_of(received))
      for position, form in ipairs(received) do
        list[position] = list[position]:reshape(form.shape)
      end
      return list
    end
    if not buffers then
      return parts
    end
    for position, part in ipairs(parts()) do
      fill(buffers[position], part)
    end
    return outputs
  end)
end

---@param name string
---@param tensor ddp.Tensor
---@param lengths any
---@param size integer
---@return ddp.dist.Form[]
local function forms_of_rows(name, tensor, lengths, size)
  local check, forms, total = checks("all_to_all_single"), {}, 0
  if tensor:dim() == 0 then
    errors.raise("all_to_all_single: %s is a scalar, which has no rows to share out", name)
  end
  local option, rows = name .. "_split_sizes", tensor:size(1)
  if lengths == nil and rows % size ~= 0 then
    errors.raise("all_to_all_single: %s has %d rows, which %d ranks do not divide; give %s", name, rows, size, option)
  end
  local expected = ("a list of %d numbers of rows that add up to %d"):format(size, rows)
  check:that(option, lengths, lengths == nil or (type(lengths) == "table" and #lengths == size), expected)
  for position = 1, size do
    local length = lengths and check:integer(("%s[%d]"):format(option, position), lengths[position], 0) or rows / size
    forms[position], total = form_of(tensor, length), total + length
  end
  check:that(option, lengths, total == rows, expected)
  return forms
end

--- all_to_all_single(output, input, output_split_sizes?, input_split_sizes?, group?, async = false): sends each rank
--- its rows of `input`, and fills `output` with what the ranks have sent here. Without sizes, all get equally many.
---@param ... any
---@return any output
function all_to_all.all_to_all_single(...)
  local subject = "all_to_all_single"
  local names = { "output", "input", "output_split_sizes", "input_split_sizes", "group", "async" }
  local output, input, output_lengths, input_lengths, group, async = arguments.parse(subject, names, ...)
  output = split.share_if_split(checks(subject):tensor("output", output))
  input = split.share_if_split(checks(subject):tensor("input", input))
  return work.run(subject, async, function()
    local size = groups.size(groups.checked(subject, group))
    local sent = forms_of_rows("input", input, input_lengths, size)
    local expected = forms_of_rows("output", output, output_lengths, size)
    local flat = exchange(subject, group, input:reshape({ input:numel() }), sent, expected, false)
    fill(output, flat:reshape(form_of(output).shape))
    return output
  end)
end

return all_to_all
