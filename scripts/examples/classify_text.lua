-- Fine-tunes a BERT to classify texts, from a file with one a line:
--
--   {"text": "The soup was cold.", "label": "bad"}
--
--   ddp-lua -n 2 scripts/examples/classify_text.lua --data reviews.jsonl --save classifier
local ddp = require("ddp")
local nn, optim, dist, data = ddp.nn, ddp.optim, ddp.dist, ddp.data
local F = nn.functional

local HERE = arg[0]:match("^(.*/)") or ""
local options = ddp.options("Fine-tunes a BERT on a JSONL file of labelled texts, and tests it on a fifth of them.", {
  { "--data", "path", default = HERE .. "data/requests.jsonl", help = 'lines with a "text" and a "label"' },
  { "--pretrained", "text", default = "sentence-transformers/all-MiniLM-L6-v2", help = "a BERT's name or folder" },
  { "--epochs", "count", default = 4, help = "passes over the texts" },
  { "--batch-size", "count", default = 16, help = "texts in each step" },
  { "--max-length", "count", default = 128, help = "tokens after which a text is cut off" },
  { "--lr", "positive", default = 1e-4, help = "AdamW's first learning rate" },
  { "--save", "path", help = "writes the model to this folder, in Hugging Face's format" },
  { "--seed", "integer", default = 0, help = "decides the new head, the test set and the order" },
})

---@param line any
---@return { text: string, label: string }
local function checked(line)
  line = type(line) == "table" and line or {}
  if type(line.text) ~= "string" or line.label == nil or line.label == "" or type(line.label) == "table" then
    error('a line needs a "text", and one "label" that is not null or empty', 0)
  end
  return { text = line.text, label = tostring(line.label) }
end

local texts = data.JsonLines(options.data, { transform = checked, null_as_nil = true })

-- The classes are the labels in sorted order, which is that of pairs.
local names, class_of = {}, {}
for position = 1, texts:size() do
  class_of[texts:get(position).label] = true
end
for name in pairs(class_of) do
  names[#names + 1] = name
  class_of[name] = #names
end
if #names < 2 then
  error(("%s has %d different labels, but classifying takes at least 2"):format(options.data, #names), 0)
end

ddp.manual_seed(options.seed)
local tokenizer = ddp.models.tokenizer(options.pretrained)
if options.save then
  tokenizer:save_pretrained(options.save) -- A folder that cannot be written shows now, not after the training.
end
local model = nn.DDP(ddp.models.bert({ pretrained = options.pretrained, id2label = names, device = dist.device() }))
local max_length = math.min(options.max_length, model.config.max_position_embeddings)

---@param samples { text: string, label: string }[]
---@return ddp.Tensor ids
---@return ddp.Tensor mask
---@return ddp.Tensor classes
local function collate(samples)
  local batch, classes = {}, {}
  for row, sample in ipairs(samples) do
    batch[row], classes[row] = sample.text, class_of[sample.label]
  end
  local tokens = tokenizer(batch, { padding = true, truncation = true, max_length = max_length, return_tensors = true })
  return tokens.input_ids, tokens.attention_mask, ddp.tensor(classes, "int64")
end

---@param dataset any
---@param shuffle boolean
---@return ddp.data.Loader
local function loader_of(dataset, shuffle)
  return data.Loader(dataset, {
    global_batch_size = options.batch_size,
    collate_fn = collate,
    shuffle = shuffle,
    seed = options.seed,
    device = dist.device(),
  })
end

local test_count = math.ceil(texts:size() / 5)
local train_texts, test_texts = data.random_split(texts, { texts:size() - test_count, test_count }, options.seed)
local train_loader, test_loader = loader_of(train_texts, true), loader_of(test_texts, false)
local optimizer = optim.AdamW(model:parameters(), { lr = options.lr })
local scheduler = optim.lr_scheduler.LinearLR(optimizer, 1, 0, options.epochs * train_loader:size())

---@return number # the mean loss
local function train()
  local total = 0
  model:train()
  for ids, mask, classes in train_loader:batches() do
    optimizer:zero_grad()
    local loss = F.cross_entropy(model(ids, mask), classes)
    loss:backward()
    optimizer:step()
    scheduler:step()
    total = total + loss:item() * #classes
  end
  return total / train_texts:size()
end

---@return number # the share of right answers
local function test()
  local correct = 0
  model:eval()
  for ids, mask, classes in test_loader:batches() do
    correct = correct + model(ids, mask):argmax(2):eq(classes):sum():item()
  end
  return correct / test_count
end

for epoch = 1, options.epochs do
  dist.print(
    ("epoch %d: loss %.4f, test accuracy %.4f (%d texts)"):format(epoch, train(), ddp.no_grad(test), test_count)
  )
end
if options.save then
  model:save_pretrained(options.save)
end

return { model = model }
