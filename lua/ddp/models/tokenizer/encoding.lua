--- From texts to a model's inputs: truncation, the template's special tokens, and padding.
local checks = require("ddp.internal.checks")
local ddp = require("ddp")
local errors = require("ddp.internal.errors")

local C = require("ddp.internal.native").C

local encoding = {}

local SIDES = { "right", "left" }

--- The options of one call, checked.
---@class ddp.models.EncodingOptions
---@field check ddp.Checks
---@field adds_special boolean
---@field truncation string|false
---@field truncates_left boolean
---@field padding string|false
---@field max_length integer?

---@param check ddp.Checks
---@param name string
---@param value any
---@param choices string[] what true means comes first, and what false means last
---@return string|false
local function strategy(check, name, value, choices)
  local chosen = value == true and choices[1] or value and check:choice(name, value, choices)
  return chosen ~= choices[#choices] and chosen or false
end

---@param subject string
---@param tokenizer ddp.models.Tokenizer
---@param given table<string, any>
---@return ddp.models.EncodingOptions
function encoding.options(subject, tokenizer, given)
  local check = checks(subject)
  local padding = strategy(check, "padding", given.padding, { "longest", "max_length", "do_not_pad" })
  local truncation = given.truncation == nil and given.max_length ~= nil and not padding or given.truncation
  truncation =
    strategy(check, "truncation", truncation, { "longest_first", "only_first", "only_second", "do_not_truncate" })
  local max_length = given.max_length or tokenizer.model_max_length
  if given.max_length ~= nil or truncation or padding == "max_length" then
    check:that("max_length", max_length, max_length, "given, as the tokenizer has no model_max_length")
    check:integer("max_length", max_length, 0)
  end
  return {
    check = check,
    adds_special = check:boolean("add_special_tokens", given.add_special_tokens, tokenizer.add_special_tokens),
    truncation = truncation,
    truncates_left = check:choice("truncation_side", tokenizer.truncation_side, SIDES) == "left",
    padding = padding,
    max_length = max_length,
  }
end

--- How many ids of each text stay.
---@param first integer
---@param second integer
---@param room integer
---@param options ddp.models.EncodingOptions
---@return integer[]
local function kept_lengths(first, second, room, options)
  local kept = { first, second }
  if first + second <= room then
    return kept
  elseif options.truncation == "longest_first" then
    local shorter = first > second and 2 or 1
    kept[shorter] = math.min(kept[shorter], math.floor(room / 2))
    kept[3 - shorter] = room - kept[shorter]
    return kept
  end
  local cut = options.truncation == "only_first" and 1 or 2
  kept[cut] = room - kept[3 - cut]
  if kept[cut] <= 0 then
    local message = "%s: truncation = %q would leave nothing of that text within max_length = %d"
    errors.raise(message, options.check.subject, options.truncation, options.max_length)
  end
  return kept
end

---@param pipeline ddp.models.Pipeline
---@param name string
---@param text any
---@param check ddp.Checks
---@return integer[]
local function encode_text(pipeline, name, text, check)
  check:that(name, text, type(text) == "string", "a string")
  local valid = pipeline.takes_any_bytes and #text or tonumber(C.ddp_text_valid_bytes(text, #text))
  if valid < #text then
    errors.raise("%s: %s is not UTF-8: byte %d is 0x%02X", check.subject, name, valid + 1, text:byte(valid + 1))
  end
  return (pipeline.encode(text))
end

---@param pipeline ddp.models.Pipeline
---@param text any
---@param pair any
---@param options ddp.models.EncodingOptions
---@param type_ids integer[]? is filled
---@param place string? of the text in a batch, for messages
---@return integer[]
function encoding.encode(pipeline, text, pair, options, type_ids, place)
  local texts = { encode_text(pipeline, "text" .. (place or ""), text, options.check) }
  texts[2] = pair ~= nil and encode_text(pipeline, "text_pair" .. (place or ""), pair, options.check) or nil
  local template, room = pipeline.templates[#texts], options.truncation and options.max_length or math.huge
  for _, item in ipairs(template) do
    room = room - (options.adds_special and item.ids and #item.ids or 0)
  end
  options.check:that("max_length", options.max_length, room >= 0, "at least the number of special tokens")
  local kept, ids, count = kept_lengths(#texts[1], #(texts[2] or {}), room, options), {}, 0
  for _, item in ipairs(template) do
    local source = item.ids or texts[item.text]
    local length = item.text and kept[item.text] or options.adds_special and #source or 0
    local skipped = options.truncates_left and #source - length or 0
    table.move(source, skipped + 1, skipped + length, count + 1, ids)
    for position = count + 1, type_ids and count + length or 0 do
      (type_ids --[[@as table]])[position] = item.type_id
    end
    count = count + length
  end
  return ids
end

---@param row integer[]
---@param length integer
---@param value integer
---@param is_left boolean
local function pad_row(row, length, value, is_left)
  local count = #row
  local missing = math.max(length - count, 0)
  for position = count + 1, length do
    row[position] = value
  end
  if is_left then
    table.move(row, 1, count, missing + 1)
    for position = 1, missing do
      row[position] = value
    end
  end
end

---@param batch table<string, integer[][]>
---@param tokenizer ddp.models.Tokenizer
---@param given table<string, any>
---@param options ddp.models.EncodingOptions
local function pad(batch, tokenizer, given, options)
  local check, length = options.check, 0
  if not tokenizer.pad_token_id then
    errors.raise(
      "%s: there is no pad token; choose one, as in tokenizer.pad_token = tokenizer.eos_token",
      check.subject
    )
  end
  for _, row in ipairs(batch.input_ids) do
    length = math.max(length, #row)
  end
  local multiple = check:integer("pad_to_multiple_of", given.pad_to_multiple_of, 1, 1)
  local is_left = check:choice("padding_side", given.padding_side, SIDES, tokenizer.padding_side) == "left"
  length = math.ceil((options.padding == "max_length" and options.max_length or length) / multiple) * multiple
  for name, value in next, { input_ids = tokenizer.pad_token_id, attention_mask = 0, token_type_ids = 1 } do
    for _, row in ipairs(batch[name]) do
      pad_row(row, length, value, is_left)
    end
  end
end

---@param batch table<string, any>
---@param subject string
local function to_tensors(batch, subject)
  local rows = batch.input_ids
  for index, row in ipairs(rows) do
    if #row ~= #rows[1] then
      local message = "%s: text 1 has %d tokens and text %d has %d; for tensors, give padding = true, or truncation too"
      errors.raise(message, subject, #rows[1], index, #row)
    end
  end
  for name, values in next, batch do
    batch[name] = ddp.tensor(values, "int64"):view(#rows, #(rows[1] or {}))
  end
end

---@param pipeline ddp.models.Pipeline
---@param tokenizer ddp.models.Tokenizer
---@param text any
---@param given table<string, any>
---@return table<string, any>
function encoding.batch(pipeline, tokenizer, text, given)
  local options, is_one = encoding.options("tokenizer", tokenizer, given), type(text) == "string"
  local check, texts, pairs_of =
    options.check, is_one and { text } or text, is_one and { given.text_pair } or given.text_pair
  check:that("text", text, type(texts) == "table" and (#texts > 0 or not next(texts)), "a string or a list of them")
  local is_paired = is_one or pairs_of == nil or type(pairs_of) == "table" and #pairs_of == #texts
  check:that("text_pair", pairs_of, is_paired, ("a list of %d strings"):format(#texts))
  local gives_tensors = given.return_tensors == "pt" or check:boolean("return_tensors", given.return_tensors, false)
  ---@type table<string, any>
  local batch = { input_ids = {}, attention_mask = {}, token_type_ids = {} }
  for index = 1, #texts do
    local type_ids, mask, place = {}, {}, not is_one and "[" .. index .. "]" or nil
    local ids = encoding.encode(pipeline, texts[index], pairs_of and pairs_of[index], options, type_ids, place)
    pad_row(mask, #ids, 1, false)
    batch.input_ids[index], batch.attention_mask[index], batch.token_type_ids[index] = ids, mask, type_ids
  end
  if options.padding then
    pad(batch, tokenizer, given, options)
  end
  -- A model that knows no second text takes the batch as its arguments, and has no use for these.
  if not (pairs_of or tokenizer.sep_token) then
    batch.token_type_ids = nil
  end
  if gives_tensors then
    to_tensors(batch, "tokenizer")
  elseif is_one then
    for name, rows in next, batch do
      batch[name] = rows[1]
    end
  end
  return batch
end

return encoding
