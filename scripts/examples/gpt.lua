-- Trains a GPT on any file, and lets it write: a small one on bytes from scratch, or a pretrained one on its tokens.
--
--   ddp-lua -n 2 scripts/examples/gpt.lua --text book.txt
--   ddp-lua -n 2 scripts/examples/gpt.lua --text book.txt --pretrained distilbert/distilgpt2 --steps 50
local ddp = require("ddp")
local nn, optim, dist = ddp.nn, ddp.optim, ddp.dist
local F = nn.functional

local options = ddp.options("Trains a GPT to predict the next token of a text, and prints a sample.", {
  { "--text", "path", default = arg[0], help = "the file to learn" },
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
  { "--save", "path", help = "writes the model to this folder, in Hugging Face's format" },
})
local BYTES, HEAD_WIDTH, PROMPT_TOKENS, TEST_BATCHES = 256, 32, 8, 4

--- Without a vocabulary, each byte is a token.
local byte_tokenizer = {}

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

local tokenizer = options.pretrained and ddp.models.gpt2_tokenizer(options.pretrained) or byte_tokenizer

---@return ddp.Tensor
local function read_tokens()
  local file = assert(io.open(options.text, "rb"))
  local ids = tokenizer:encode(file:read("*a") or error(options.text .. " is no file that can be read", 0))
  file:close()
  if #ids < 2 then
    error(("%s has %d tokens, but learning what follows takes at least 2"):format(options.text, #ids), 0)
  end
  return ddp.tensor(ids, "int64", "cpu")
end

local tokens = read_tokens()

ddp.manual_seed(options.seed)
local network = ddp.models.gpt2(options.pretrained and { pretrained = options.pretrained } or {
  vocab_size = BYTES,
  n_positions = math.min(options.context, tokens:numel() - 1),
  n_embd = options.heads * HEAD_WIDTH,
  n_head = options.heads,
  n_layer = options.layers,
  attn_pdrop = 0,
})
local model = nn.DDP(network:to(dist.device()))

-- The last tenth is kept for testing, unless that is less than a passage.
local context = math.min(options.context, network.config.n_positions, tokens:numel() - 1)
local test_count = math.floor(tokens:numel() / 10)
test_count = test_count > context and test_count or 0
local train_tokens = tokens:narrow(1, 1, tokens:numel() - test_count)

--- The loss on random passages. There is no loader, so dist.split shares out the work.
---@param source ddp.Tensor
---@return ddp.Tensor
local function loss_on(source)
  local passages = {}
  for row = 1, options.batch_size do
    passages[row] = source:narrow(1, math.random(source:numel() - context), context + 1)
  end
  local batch = dist.split(ddp.stack(passages)):to(dist.device())
  local logits = model(batch:narrow(2, 1, context))
  return F.cross_entropy(logits:flatten(1, 2), batch:narrow(2, 2, context):flatten())
end

---@param moment string
local function test(moment)
  local source = test_count > 0 and tokens:narrow(1, train_tokens:numel() + 1, test_count) or tokens
  local total = 0
  model:eval()
  math.randomseed(options.seed)
  for _ = 1, TEST_BATCHES do
    total = total + ddp.no_grad(loss_on, source):item()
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
    local loss = loss_on(train_tokens)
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
    or tokens:narrow(1, 1, math.min(PROMPT_TOKENS, context))
  local settings = { max_new_tokens = options.sample, temperature = options.temperature, top_k = options.top_k }
  dist.print(printable(tokenizer:decode(model:generate(prompt, settings))))
end

if options.steps > 0 then
  test("before")
  train()
  test("after")
end
if options.save and dist.rank() == 0 then
  model:save_pretrained(options.save)
end
sample()

return { model = model }
