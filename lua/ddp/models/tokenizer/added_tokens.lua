--- The tokens that are found whole in a text, before it is cut into words: the leftmost first, and of those that start
--- at one place the longest.
local characters = require("ddp.models.tokenizer.characters")

local added_tokens = {}

---@class ddp.models.AddedToken
---@field id integer
---@field content string
---@field special boolean
---@field normalized boolean whether it is looked for after the normalizer
---@field single_word boolean
---@field lstrip boolean whether it takes the white space before it
---@field rstrip boolean

--- As in Hugging Face's library, a token that the model lacks gets the next free id, whatever the file says.
---@param entries any[]
---@param model ddp.models.Subwords
---@param reader ddp.models.TokenizerReader
---@return table<string, ddp.models.AddedToken> # by content
function added_tokens.read(entries, model, reader)
  local added, last_id = {}, model.count
  for _, entry in ipairs(entries) do
    reader:demand(type(entry) == "table" and entry.content ~= "", "an added token has no text")
    local content = reader:field(entry, "content", "string")
    local token = { content = content, id = added[content] and added[content].id or model.ids[content] or last_id + 1 }
    for _, name in ipairs({ "special", "single_word", "lstrip", "rstrip" }) do
      token[name] = reader:field(entry, name, "boolean", false)
    end
    token.normalized = reader:field(entry, "normalized", "boolean", not token.special)
    added[content], last_id = token, math.max(last_id, token.id)
  end
  return added
end

--- A trie: its keys are bytes, and `token` is the one that ends there.
---@param added table<string, ddp.models.AddedToken>
---@param normalize ddp.models.Normalizer? gives the trie of the normalized tokens, rather than of the others
---@return table
function added_tokens.trie(added, normalize)
  local root = {}
  for content, token in next, added do
    if token.normalized == (normalize ~= nil) then
      local node, text = root, normalize and normalize(content) or content
      for position = 1, #text do
        local byte = text:byte(position)
        node[byte] = node[byte] or {}
        node = node[byte]
      end
      if node ~= root and not (node.token and node.token.id < token.id) then
        node.token = token
      end
    end
  end
  return root
end

---@param root table
---@param text string
---@param from integer
---@return ddp.models.AddedToken?
---@return integer first
---@return integer last
local function find(root, text, from)
  for first = from, next(root) and #text or 0 do
    local node = root[text:byte(first)]
    if node then
      local token, last, position = nil, first, first
      repeat
        if node.token then
          token, last = node.token, position
        end
        position = position + 1
        node = node[text:byte(position)]
      until not node
      if token then
        return token, first, last
      end
    end
  end
  return nil, 0, 0
end

--- Appends the ids of a text's added tokens, and has `encode` append those of what lies between them.
---@param root table
---@param text string
---@param ids integer[]
---@param encode fun(text: string, ids: integer[])
function added_tokens.split(root, text, ids, encode)
  local done, spaces_end = 0, 0
  local token, first, last = find(root, text, 1)
  while token do
    if not (token.single_word and characters.touches_word(text, first, last)) then
      first = token.lstrip and characters.over_spaces_before(text, first, done + 1) or first
      if first > done + 1 then
        encode(text:sub(done + 1, first - 1), ids)
      end
      spaces_end = token.rstrip and characters.over_spaces_after(text, math.max(last, spaces_end)) or spaces_end
      ids[#ids + 1], done = token.id, token.rstrip and spaces_end or last
    end
    token, first, last = find(root, text, last + 1)
  end
  if done < #text then
    encode(text:sub(done + 1), ids)
  end
end

return added_tokens
