-- Trains a GPT on any file, and lets it write: a small one on bytes from scratch, or a pretrained one on its tokens.
--
--   ddp-lua -n 2 scripts/examples/gpt.lua --text book.txt
--   ddp-lua -n 2 scripts/examples/gpt.lua --text book.txt --pretrained distilbert/distilgpt2 --steps 50
--   ddp-lua -n 2 scripts/examples/gpt.lua --tokens train.bin --tokenizer openai-community/gpt2
local ddp = require("ddp")
local nn, optim, dist, data = ddp.nn, ddp.optim, ddp.dist, ddp.data

local options = ddp.options("Trains a GPT to predict the next token of a text, and prints a sample.", {
  { "--text", "path", default = arg[0], help = "the file to learn" },
  { "--tokens", "path", help = "or a file of its token ids, of any size, such as data.write_tokens makes" },
  { "--token-dtype", { "uint16", "uint32" }, default = "uint16", help = "of those ids; the file does not record it" },
  { "--tokenizer", "text", help = "a name on huggingface.co, or a folder (default: that of --pretrained, or bytes)" },
  { "--pretrained", "text", help = "a GPT-2 to start from: a name on huggingface.co, or a folder" },
  { "--steps", "integer", default = 500, help = "batches to learn from" },
  { "--batch-size", "count", default = 16, help = "passages in each step, over all ranks" },
  { "--context", "count", default = 64, help = "tokens in a passage" },
  { "--lr", "positive", help = "AdamW's highest learning rate (default: 0.003, or 0.0001 if pretrained)" },
  { "--layers", "count", default = 3, help = "blocks of a new model" },
  { "--heads", "count", default = 3, help = "attention heads of a new model, each 32 wide" },
  { "--prompt", "text", help = "what the sample starts with (default: the start of the text)" },
  { "--sample", "integer", default = 200, help = "tokens to write" },
  { "--temperature", "positive", default = 0.8, help = "lower is safer, and higher is wilder" },
  { "--top-k", "integer", default = 40, help = "draws among so many likeliest tokens; 0 for all" },
  { "--seed", "integer", default = 0, help = "decides the first weights, the passages and the sample" },
  { "--save", "path", help = "writes the model and its tokenizer to this folder, in Hugging Face's format" },
})
local HEAD_WIDTH, PROMPT_TOKENS, TEST_BATCHES, CHECKED_TOKENS = 32, 8, 4, 1000

--- Without a vocabulary, each byte is a token.
local byte_tokenizer = { vocab_size = 256 }

---@param text string
---@return integer[]
function byte_tokenizer.encode(_, text)
  local ids = {}
  for position = 1, #text do
    ids[position] = text:byte(position) + 1
  end
  return ids
end

---@param ids ddp.Tensor
---@return string
function byte_tokenizer.decode(_, ids)
  local bytes = {}
  for position, id in ipairs(ids:tolist()) do
    bytes[position] = string.char(id - 1)
  end
  return table.concat(bytes)
end

local tokenizer_name = options.tokenizer or options.pretrained
local tokenizer = tokenizer_name and ddp.models.tokenizer(tokenizer_name) or byte_tokenizer
if options.save and tokenizer_name then
  tokenizer:save_pretrained(options.save)
end

---@param count integer
---@return integer
local function checked_count(count)
  local message = "%s has %d tokens, but learning what follows takes at least 2"
  return count >= 2 and count or error(message:format(options.tokens or options.text, count), 0)
end

--- A text becomes a token file too, which lasts until it is mapped.
---@return string path
---@return string dtype
---@return integer count
local function token_file()
  if options.tokens then
    local file = data.TokenFile(options.tokens, { dtype = options.token_dtype, length = 1 })
    if not tokenizer_name then
      for position = 1, math.min(file.token_count, CHECKED_TOKENS) do
        if file:get(position):item() > tokenizer.vocab_size then
          error(options.tokens .. " has ids that are no bytes; name the --tokenizer that made them", 0)
        end
      end
    end
    return options.tokens, options.token_dtype, checked_count(file.token_count)
  end
  local file = assert(io.open(options.text, "rb"))
  local ids = tokenizer:encode(file:read("*a") or error(options.text .. " is no file that can be read", 0))
  file:close()
  local count, path = checked_count(#ids), os.tmpname()
  data.write_tokens(path, ids, { dtype = "uint32" })
  return path, "uint32", count
end

local path, dtype, token_count = token_file()

ddp.manual_seed(options.seed)
local network = ddp.models.gpt2(options.pretrained and { pretrained = options.pretrained } or {
  vocab_size = tokenizer.vocab_size,
  n_positions = math.min(options.context, token_count - 1),
  n_embd = options.heads * HEAD_WIDTH,
  n_head = options.heads,
  n_layer = options.layers,
  attn_pdrop = 0,
})
local model = nn.DDP(network:to(dist.device()))

-- A passage starts at each token. The file is mapped, so only those that are drawn are read.
local context = math.min(options.context, network.config.n_positions, token_count - 1)
local passages = data.TokenFile(path, { dtype = dtype, length = context + 1, stride = 1 })
if not options.tokens then
  os.remove(path)
end

-- The last tenth is kept for testing, unless that is less than a passage.
local test_count = math.floor(token_count / 10)
test_count = test_count > context and test_count or 0
local last_train_passage = passages:size() - test_count

--- The loss on random passages of a range. There is no loader, so dist.split shares out the work.
---@param first integer
---@param last integer
---@return ddp.Tensor
local function loss_on(first, last)
  local rows = {}
  for row = 1, options.batch_size do
    rows[row] = passages:get(math.random(first, last))
  end
  local batch = dist.split(ddp.stack(rows)):to(dist.device())
  local hidden = model.transformer(batch:narrow(2, 1, context))
  return nn.functional.linear_cross_entropy(hidden, model.lm_head.weight, batch:narrow(2, 2, context))
end

---@param moment string
local function test(moment)
  local first, total = test_count > 0 and token_count - test_count + 1 or 1, 0
  model:eval()
  math.randomseed(options.seed)
  for _ = 1, TEST_BATCHES do
    total = total + ddp.no_grad(loss_on, first, passages:size()):item()
  end
  dist.print(("%s: loss %.3f on %s text"):format(moment, total / TEST_BATCHES, test_count > 0 and "unseen" or "the"))
end

local function train()
  local optimizer = optim.AdamW(model:parameters(), { lr = options.lr or (options.pretrained and 1e-4 or 3e-3) })
  local warm_up = math.ceil(options.steps / 10)
  local scheduler = optim.lr_scheduler.LambdaLR(optimizer, function(step)
    return math.min((step + 1) / warm_up, (options.steps - step) / (options.steps - warm_up + 1))
  end)
  local progress = ddp.progress(options.steps, "training")
  model:train()
  for _ = 1, options.steps do
    optimizer:zero_grad()
    local loss = loss_on(1, last_train_passage)
    loss:backward()
    nn.utils.clip_grad_norm_(model:parameters(), 1)
    optimizer:step()
    scheduler:step()
    progress:step({ loss = loss })
  end
end

--- A model can write any bytes, and some would upset a terminal.
---@param text string
---@return string
local function printable(text)
  text = text:gsub("[\128-\255][\128-\191]*", function(character)
    local lead = character:byte()
    local is_whole = lead >= 0xC2 and lead <= 0xF4 and #character == (lead >= 0xF0 and 4 or lead >= 0xE0 and 3 or 2)
    return is_whole and character or "?"
  end)
  return (text:gsub("\r\n", "\n"):gsub("[%z\1-\8\11-\31\127]", "?"))
end

local function sample()
  local prompt = (options.prompt or "") ~= "" and tokenizer:encode(options.prompt)
    or passages:get(1):narrow(1, 1, math.min(PROMPT_TOKENS, context))
  local settings = { max_new_tokens = options.sample, temperature = options.temperature, top_k = options.top_k }
  dist.print(printable(tokenizer:decode(model:generate(prompt, settings))))
end

if options.steps > 0 then
  test("before")
  train()
  test("after")
end
if options.save then
  model:save_pretrained(options.save)
end
sample()

return { model = model }
