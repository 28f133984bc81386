-- Turns chats into token ids, in the format that a model knows. For another format, add one to the list.
local chat_format = {}

local IGNORED = -100

-- A turn is its opening with the role, the content, `closing`, and `gap`. A tokenizer's format is the first whose
-- closing is one of its tokens. These are SmolLM2's and Llama 3's.
local FORMATS = {
  { opening = "<|im_start|>%s\n", closing = "<|im_end|>", gap = "\n" },
  { start = "<|begin_of_text|>", opening = "<|start_header_id|>%s<|end_header_id|>\n\n", closing = "<|eot_id|>" },
}

local ROLES = { system = true, user = true, assistant = true, tool = true }

---@class ChatMessage
---@field role string
---@field content string
---@field is_learned boolean?

---@param message any
---@param position integer
---@return ChatMessage
local function checked_message(message, position)
  local function demand(is_fine, problem)
    return is_fine or error(("message %d %s"):format(position, problem), 0)
  end
  message = type(message) == "table" and message or {}
  local role, content, calls = message.role, message.content, message.tool_calls or message.function_call or {}
  demand(type(calls) == "table" and not next(calls), "calls a tool, which has no format here; put that in its content")
  demand(type(role) == "string" and type(content) == "string", 'needs a "role" and a "content" that are strings')
  demand(ROLES[role], ('has the role "%s", but the roles are system, user, assistant and tool'):format(role))
  local weight = message.weight or 1
  demand(message.weight ~= false and (weight == 0 or weight == 1), 'has a "weight" that is neither 0 nor 1')
  return { role = role, content = content, is_learned = role == "assistant" and weight == 1 }
end

--- The messages of one line of a JSONL file, in which null is nil.
---@param line any
---@return ChatMessage[]
function chat_format.messages(line)
  line = type(line) == "table" and line or {}
  local messages, checked, has_answer = line.messages, {}, false
  if not messages and type(line.prompt) == "string" and type(line.completion) == "string" then
    messages = { { role = "user", content = line.prompt }, { role = "assistant", content = line.completion } }
  end
  if type(messages) ~= "table" then
    local keys = {}
    for key, value in pairs(line) do
      keys[#keys + 1] = ('"%s" (a %s)'):format(key, type(value))
    end
    local needs = 'a line needs a list of "messages", or a "prompt" and a "completion" that are strings'
    error(("%s, but this has %s"):format(needs, keys[1] and table.concat(keys, ", ") or "no key"), 0)
  end
  if line.system and line.system ~= "" then
    local content = type(line.system) == "string" and line.system or error('"system" must be a string', 0)
    checked[1] = { role = "system", content = content }
  end
  for position = 1, table.maxn(messages) do
    checked[#checked + 1] = checked_message(messages[position], position)
    has_answer = has_answer or checked[#checked].role == "assistant"
  end
  return has_answer and checked or error('no message has the role "assistant", so there is nothing to learn', 0)
end

--- Returns a function from messages to their ids and labels, and the id that ends a turn. Only the assistant's words
--- and their closing have labels. With `asks`, the ids go on to where the assistant's next words would start.
---@param tokenizer any
---@return fun(messages: ChatMessage[], asks: boolean?): integer[], integer[]
---@return integer
function chat_format.for_tokenizer(tokenizer)
  local function encode(text)
    return tokenizer:encode(text or "", { add_special_tokens = false })
  end
  local format
  for _, known in ipairs(FORMATS) do
    format = format or #encode(known.closing) == 1 and known
  end
  format = format or { start = tokenizer.bos_token, opening = "%s:\n", closing = tokenizer.eos_token }
  assert(format.closing, "the tokenizer has no token that could end a turn")

  local function encode_chat(messages, asks)
    local ids, labels = {}, {}
    local function add(text, is_learned)
      for _, id in ipairs(encode(text)) do
        ids[#ids + 1], labels[#labels + 1] = id, is_learned and id or IGNORED
      end
    end
    add(format.start)
    for _, message in ipairs(messages) do
      add(format.opening:format(message.role))
      add(message.content .. format.closing, message.is_learned)
      add(format.gap)
    end
    add(asks and format.opening:format("assistant") or nil)
    return ids, labels
  end
  return encode_chat, encode(format.closing)[1]
end

return chat_format
