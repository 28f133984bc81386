-- For compare.py: encode.lua TOKENIZER CASES.jsonl prints what we make of each case. Ids count from 0, and decoded
-- texts are in hexadecimal, as they need not be UTF-8.
local ddp = require("ddp")

local tokenizer, cases = ddp.models.tokenizer(arg[1]), ddp.data.JsonLines(arg[2])

local function from_zero(ids)
  local shifted = ddp.json.array()
  for position, id in ipairs(ids) do
    shifted[position] = id - 1
  end
  return shifted
end

local function hexadecimal(text)
  return (text:gsub(".", function(byte)
    return ("%02x"):format(byte:byte())
  end))
end

for index = 1, cases:size() do
  local case = cases:get(index)
  tokenizer.truncation_side = case.side or "right"
  local encoded = tokenizer(case.text, { text_pair = case.pair, max_length = case.max_length })
  print(ddp.json.encode({
    ids = from_zero(encoded.input_ids),
    type_ids = from_zero(encoded.token_type_ids),
    decoded = hexadecimal(tokenizer:decode(encoded.input_ids, false, false)),
    plain = hexadecimal(tokenizer:decode(encoded.input_ids, true, false)),
  }))
end
