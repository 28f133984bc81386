-- Turns chats into token ids, in the format that a model knows. For another format, add one to the list.
local chat_format = {}

local IGNORED = -100

-- A turn is its opening with the role, the content, `closing`, and `gap`. A tokenizer's format is the first whose
-- closing is one of its tokens. These are SmolLM2's and Llama 3's.
local FORMATS = {
  { opening = "<|im_start|>%s\n", closing = "<|im_end|>", gap = "\n" },
  { start = "<|begin_of_text|>", opening = "<|start_header_id|>%s<|end_header_id|>\n\n", closing = "<|eot_id|>" },
}

---@class ChatMessage
---@field role string
---@field content string

--- The messages of one line of a JSONL file.
---@param line any
---@return ChatMessage[]
function chat_format.messages(line)
  line = type(line) == "table" and line or {}
  local messages, has_answer = line.messages, false
  if line.prompt and not messages then
    messages = { { role = "user", content = line.prompt }, { role = "assistant", content = line.completion } }
  end
  if type(messages) ~= "table" then
    error('a line needs a list of "messages", or a "prompt" and a "completion"', 0)
  end
  local checked = {}
  for position = 1, table.maxn(messages) do
    local message = messages[position]
    if type(message) ~= "table" or type(message.role) ~= "string" or type(message.content) ~= "string" then
      error(('message %d needs a "role" and a "content" that are strings'):format(position), 0)
    end
    checked[position] = { role = message.role, content = message.content }
    has_answer = has_answer or message.role == "assistant"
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
      add(message.content .. format.closing, message.role == "assistant")
      add(format.gap)
    end
    add(asks and format.opening:format("assistant") or nil)
    return ids, labels
  end
  return encode_chat, encode(format.closing)[1]
end

return chat_format
