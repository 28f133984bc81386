--- Batches of sequences that differ in length: padded, or packed for nn.LSTM, nn.GRU and nn.RNN.
local arguments = require("ddp.internal.arguments")
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")
local packed = require("ddp.nn.utils.packed_sequence")

local rnn = {}

local ON_HOST = { dtype = "int64", device = "cpu" }

--- The lengths of a list of tensors that differ only in their first size.
---@param check ddp.Checks
---@param sequences any
---@return integer[]
local function lengths_of(check, sequences)
  local is_list = type(sequences) == "table" and type(sequences[1]) ~= "nil"
  check:that("sequences", sequences, is_list, "a list of at least one tensor")
  local lengths, first = {}, nil
  for position = 1, table.maxn(sequences) do
    local name = ("sequences[%d]"):format(position)
    local shape = check:tensor(name, sequences[position]).shape
    local rest = table.concat({ "L", unpack(shape, 2) }, ", ")
    first = first or rest
    check:that("the shape of " .. name, shape, #shape > 0 and rest == first, "(" .. first .. ")")
    lengths[position] = shape[1]
  end
  return lengths
end

--- The lengths of the sequences in a padded batch, as a list.
---@param check ddp.Checks
---@param padded any
---@param lengths any
---@param batch_first boolean
---@param least integer
---@return integer[]
local function checked_lengths(check, padded, lengths, batch_first, least)
  local shape = check:tensor("the padded batch", padded).shape
  check:that("the padded batch's shape", shape, #shape >= 2, batch_first and "(N, T, ...)" or "(T, N, ...)")
  local count, steps = shape[batch_first and 1 or 2], shape[batch_first and 2 or 1]
  local list = ddp.is_tensor(lengths) and lengths:tolist() or lengths
  local expected = ("a list or a tensor with one length for each of the %d sequences"):format(count)
  check:that("lengths", list, type(list) == "table" and #list == count, expected)
  for position = 1, count do
    local length = list[position]
    if not (type(length) == "number" and length % 1 == 0 and length >= least and length <= steps) then
      local bounds = ("a whole number from %d to %d"):format(least, steps)
      check:that(("lengths[%d]"):format(position), length, false, bounds)
    end
  end
  return list
end

---@param check ddp.Checks
---@param value any
---@return number
local function checked_padding(check, value)
  return check:that("padding_value", value or 0, value == nil or type(value) == "number", "a number")
end

--- PackedSequence(data, batch_sizes, sorted_indices?, unsorted_indices?): puts a packed sequence together from its
--- fields, as after an embedding of another's `data`.
---@param ... any
---@return ddp.nn.PackedSequence
function rnn.PackedSequence(...)
  local check = checks("PackedSequence")
  local data, sizes, sorted, unsorted =
    arguments.parse(check.subject, { "data", "batch_sizes", "sorted_indices", "unsorted_indices" }, ...)
  if unsorted ~= nil or sorted ~= nil then
    local inverse = check:tensor("sorted_indices", sorted):argsort()
    local is_inverse = unsorted == nil or check:tensor("unsorted_indices", unsorted):equal(inverse)
    check:that("unsorted_indices", unsorted, is_inverse, "the inverse of sorted_indices")
  end
  local sequence = packed.new(data, sizes, sorted, unsorted)
  packed.lengths(check, sequence)
  return sequence
end

local PAD_NAMES = { "sequences", "batch_first", "padding_value", "padding_side" }

--- pad_sequence(sequences, batch_first = false, padding_value = 0, padding_side = "right"): stacks a list of tensors
--- (L, ...) as (T, N, ...), where T is the longest L.
---@param ... any
---@return ddp.Tensor
function rnn.pad_sequence(...)
  local check = checks("pad_sequence")
  local sequences, batch_first, value, side = arguments.parse(check.subject, PAD_NAMES, ...)
  local lengths = ddp.tensor(lengths_of(check, sequences), ON_HOST):unsqueeze(2)
  batch_first, value = check:boolean("batch_first", batch_first, false), checked_padding(check, value)
  local is_left = check:choice("padding_side", side, { "right", "left" }, "right") == "left"
  local longest, rest = lengths:amax():item(), { unpack(sequences[1].shape, 2) }
  local parts = table.move(sequences, 1, #sequences, 1, {})
  parts[#parts + 1] = sequences[1]:new_full({ 1, unpack(rest) }, value)
  local joined = ddp.cat(parts)
  local steps = ddp.arange(longest, ON_HOST) - (is_left and longest - lengths or lengths * 0)
  local rows = ddp.where(steps:ge(1):logical_and(steps:le(lengths)), lengths:cumsum(1) - lengths + steps, #joined)
  rows = batch_first and rows or rows:t()
  return joined:index_select(1, rows:flatten()):view({ rows:size(1), rows:size(2), unpack(rest) })
end

--- unpad_sequence(padded_sequences, lengths, batch_first = false): the list of sequences in a padded batch.
---@param ... any
---@return ddp.Tensor[]
function rnn.unpad_sequence(...)
  local check = checks("unpad_sequence")
  local padded, lengths, batch_first =
    arguments.parse(check.subject, { "padded_sequences", "lengths", "batch_first" }, ...)
  batch_first = check:boolean("batch_first", batch_first, false)
  lengths = checked_lengths(check, padded, lengths, batch_first, 0)
  local sequences = padded:unbind(batch_first and 1 or 2)
  for position, length in ipairs(lengths) do
    sequences[position] = sequences[position]:narrow(1, 1, length)
  end
  return sequences
end

---@param check ddp.Checks
---@param padded any
---@param given any the lengths
---@param batch_first boolean
---@param is_sorted boolean
---@return ddp.nn.PackedSequence
local function pack(check, padded, given, batch_first, is_sorted)
  local list = checked_lengths(check, padded, given, batch_first, 1)
  check:that("the number of sequences", #list, #list > 0, "at least 1")
  for position = 2, is_sorted and #list or 0 do
    if list[position] > list[position - 1] then
      local message = "%s: sequence %d is longer than the one before it; sort them, or pass { enforce_sorted = false }"
      errors.raise(message, check.subject, position)
    end
  end
  local lengths, order = ddp.tensor(list, ON_HOST):sort(1, true, true)
  local like = { batch_sizes = packed.conjugate(lengths) }
  if not is_sorted then
    like.sorted_indices, like.unsorted_indices = order:to(padded.device), order:argsort():to(padded.device)
  end
  return packed.from_padded(padded, batch_first, like)
end

local PACK_NAMES = { "input", "lengths", "batch_first", "enforce_sorted" }

--- pack_padded_sequence(input, lengths, batch_first = false, enforce_sorted = true): drops the padding of a batch
--- (T, N, ...). `lengths` is a tensor or a list. With `enforce_sorted`, the longest sequence must come first.
---@param ... any
---@return ddp.nn.PackedSequence
function rnn.pack_padded_sequence(...)
  local check = checks("pack_padded_sequence")
  local input, lengths, batch_first, is_sorted = arguments.parse(check.subject, PACK_NAMES, ...)
  batch_first = check:boolean("batch_first", batch_first, false)
  return (pack(check, input, lengths, batch_first, check:boolean("enforce_sorted", is_sorted, true)))
end

--- pack_sequence(sequences, enforce_sorted = true): packs a list of tensors (L, ...).
---@param ... any
---@return ddp.nn.PackedSequence
function rnn.pack_sequence(...)
  local check = checks("pack_sequence")
  local sequences, is_sorted = arguments.parse(check.subject, { "sequences", "enforce_sorted" }, ...)
  local lengths = lengths_of(check, sequences)
  return (pack(check, rnn.pad_sequence(sequences), lengths, false, check:boolean("enforce_sorted", is_sorted, true)))
end

local UNPACK_NAMES = { "sequence", "batch_first", "padding_value", "total_length" }

--- pad_packed_sequence(sequence, batch_first = false, padding_value = 0, total_length?): the padded batch (T, N, ...),
--- in its order before packing. T is `total_length`, or else the longest length.
---@param ... any
---@return ddp.Tensor padded
---@return ddp.Tensor lengths int64, on the CPU
function rnn.pad_packed_sequence(...)
  local check = checks("pad_packed_sequence")
  local sequence, batch_first, value, steps = arguments.parse(check.subject, UNPACK_NAMES, ...)
  check:that("sequence", sequence, packed.is_packed(sequence), "a packed sequence")
  batch_first, value = check:boolean("batch_first", batch_first, false), checked_padding(check, value)
  local longest = check:tensor("batch_sizes", sequence.batch_sizes):numel()
  steps = check:integer("total_length", steps, longest, longest)
  local rows, lengths = packed.to_rows(check, sequence, steps)
  local is_padding = ddp.arange(steps, ON_HOST):gt(lengths:unsqueeze(2)):to(rows.device)
  for _ = 3, rows:dim() do
    is_padding = is_padding:unsqueeze(-1)
  end
  rows = rows:masked_fill(is_padding, value)
  return batch_first and rows or rows:transpose(1, 2):contiguous(), lengths
end

--- The list of the sequences, in their order before packing.
---@param packed_sequences ddp.nn.PackedSequence
---@return ddp.Tensor[]
function rnn.unpack_sequence(packed_sequences)
  local check = checks("unpack_sequence")
  check:that("packed_sequences", packed_sequences, packed.is_packed(packed_sequences), "a packed sequence")
  local rows, lengths = packed.to_rows(check, packed_sequences)
  return (rnn.unpad_sequence(rows, lengths, true))
end

return rnn
