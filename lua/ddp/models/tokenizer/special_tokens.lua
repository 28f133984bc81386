--- Which tokens end a text, pad it and so on. tokenizer_config.json says so, or else their usual spellings do.
local json = require("ddp.json")

local special_tokens = {}

special_tokens.NAMES = { "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token" }

local USUAL = {
  bos_token = { "<s>", "<|begin_of_text|>", "<|endoftext|>" },
  eos_token = { "</s>", "<|end_of_text|>", "<|endoftext|>" },
  unk_token = { "[UNK]", "<unk>", "<|endoftext|>" },
  sep_token = { "[SEP]", "</s>" },
  pad_token = { "[PAD]", "<pad>" },
  cls_token = { "[CLS]", "<s>" },
  mask_token = { "[MASK]", "<mask>" },
}

---@param value any a text, or an object with `content`
---@return string?
local function content_of(value)
  local content = type(value) == "table" and value.content or value
  return type(content) == "string" and content ~= "" and content or nil
end

---@param config table
---@return table[] # the entries of added_tokens_decoder, by id
local function listed_by_id(config)
  local listed, ids = type(config.added_tokens_decoder) == "table" and config.added_tokens_decoder or {}, {}
  for id, entry in next, listed do
    ids[#ids + 1] = type(id) == "string" and id:find("^%d+$") and type(entry) == "table" and id or nil
  end
  table.sort(ids, function(a, b)
    return tonumber(a) < tonumber(b)
  end)
  for position, id in ipairs(ids) do
    ids[position] = listed[id]
  end
  return ids
end

--- Appends the tokens that only the config has, as transformers does.
---@param entries table[] tokenizer.json's added tokens
---@param config table
---@return table[] entries
function special_tokens.complete(entries, config)
  local known = {}
  local function add(value, entry)
    local content = content_of(value)
    if content and not known[content] then
      known[content], entries[#entries + 1] = true, entry or { content = content, special = true }
    end
  end
  for _, entry in ipairs(entries) do
    known[content_of(entry) or ""] = true
  end
  for _, entry in ipairs(listed_by_id(config)) do
    add(entry, entry)
  end
  for _, name in ipairs(special_tokens.NAMES) do
    add(config[name])
  end
  for _, name in ipairs({ "additional_special_tokens", "extra_special_tokens" }) do
    for _, value in ipairs(type(config[name]) == "table" and config[name] or {}) do
      add(value)
    end
  end
  return entries
end

--- A name that the config sets to null has no token.
---@param config table
---@param added table<string, ddp.models.AddedToken>
---@return table<string, string> # by name
function special_tokens.named(config, added)
  local named = {}
  for name, spellings in next, USUAL do
    named[name] = content_of(config[name])
    for _, spelling in ipairs(config[name] ~= json.null and spellings or {}) do
      named[name] = named[name] or added[spelling] and added[spelling].special and spelling or nil
    end
  end
  return named
end

return special_tokens
